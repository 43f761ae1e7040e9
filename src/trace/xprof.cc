#include "trace/xprof.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "trace/json_text.h"

namespace cliffless::trace {
namespace {

constexpr std::string_view kDevice = "/device:";
constexpr std::string_view kStream = "Stream #";
constexpr std::string_view kOps = "XLA Ops";
constexpr std::string_view kSteps = "Steps";
constexpr std::string_view kModules = "XLA Modules";

// From a name such as "host /device:GPU:0 (pid 1)".
Device device_of(std::string_view plane) {
  const std::string_view rest = plane.substr(plane.find(kDevice) + kDevice.size());
  const std::size_t colon = std::min(rest.find(':'), rest.size());
  const std::string_view id = rest.substr(std::min(colon + 1, rest.size()));
  return {std::string(id.substr(0, id.find(" ("))), std::string(rest.substr(0, colon)), ""};
}

bool is_number(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isdigit(c) != 0; });
}

// A GPU's work is on its streams, and a TPU's on "XLA Ops". Of another device, any line may be
// work.
std::vector<bool> work_lines(const std::vector<Track>& tracks) {
  std::set<std::string_view> with_streams;
  std::set<std::string_view> with_ops;
  for (const Track& track : tracks) {
    if (track.label.starts_with(kStream)) with_streams.insert(track.process);
    if (track.label == kOps) with_ops.insert(track.process);
  }
  std::vector<bool> is_work;
  for (const Track& track : tracks) {
    const std::string& line = track.label;
    is_work.push_back(is_device_plane(track.process) && is_number(device_of(track.process).id) &&
                      (with_streams.contains(track.process) ? line.starts_with(kStream)
                       : with_ops.contains(track.process)
                           ? line == kOps
                           : line != kSteps && line != kModules && !repeats_work(line)));
  }
  return is_work;
}

// TensorFlow names an operator "scope/node:Type". Returns the colon's place.
std::size_t type_in(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const bool fits =
      colon != std::string_view::npos && colon > 0 && colon + 1 < name.size() &&
      name.find(' ') == std::string_view::npos &&
      std::ranges::all_of(name.substr(colon + 1), is_letter) &&
      (std::isupper(static_cast<unsigned char>(name[colon + 1])) != 0 || name[colon + 1] == '_');
  return fits ? colon : std::string_view::npos;
}

void classify_host_event(Events& events, Id event) {
  const std::string_view name = events.names.all()[events.name[event]];
  const std::string_view details = events.details.all()[events.detail[event]];
  Category& category = events.category[event] = Category::kAnnotation;
  if (events.links[event].call != 0) {
    category = Category::kRuntime;
  } else if (name.starts_with('$')) {
    category = Category::kPython;
    events.name[event] = events.names.intern(name.substr(1));
  } else if (details.find("\"instruction\":") != std::string_view::npos) {
    category = Category::kOperator;
  } else if (const std::size_t colon = type_in(name); colon != std::string_view::npos) {
    category = Category::kOperator;
    std::string members(details.empty() ? "" : details.substr(1, details.size() - 2));
    append_json_member(members, "node", name.substr(0, colon));
    events.detail[event] = events.detail_of(members);
    events.name[event] = events.names.intern(name.substr(colon + 1));
  }
}

}  // namespace

bool is_device_plane(std::string_view name) {
  return name.find(kDevice) != std::string_view::npos && device_of(name).kind != "CPU";
}

bool is_plane(std::string_view name) {
  return is_device_plane(name) || name.find("/host:") != std::string_view::npos;
}

bool repeats_work(std::string_view line) {
  constexpr std::string_view kParts[] = {"TensorFlow", "Framework", "Name Scope", "Source",
                                         "Async",      "TraceMe",   "Overlay",    "Launch Stats"};
  return std::ranges::any_of(
      kParts, [&](std::string_view part) { return line.find(part) != std::string_view::npos; });
}

std::string step_name(std::string_view number) { return "ProfilerStep#" + std::string(number); }

Category kind_of_work(std::string_view name) {
  if (name.starts_with("MEMCPY") || name.starts_with("Memcpy")) return Category::kCopy;
  if (name.starts_with("MEMSET") || name.starts_with("Memset")) return Category::kMemset;
  return Category::kKernel;
}

void classify_planes(Events& events, const std::map<std::string, std::string>& products) {
  events.format = Format::kXSpace;
  const std::vector<bool> is_work = work_lines(events.tracks);
  std::set<std::string> planes;
  for (Id number = 0; number < std::ssize(events.tracks); ++number) {
    Track& track = events.tracks[number];
    track.on_device = is_device_plane(track.process);
    if (!track.on_device) continue;
    Device device = device_of(track.process);
    const auto product = products.find(track.process);
    device.name = product == products.end() ? device.kind : product->second;
    if (is_work[number] && planes.insert(track.process).second) events.devices.push_back(device);
    track.process = device.id;
  }
  for (Id event = 0; event < events.size(); ++event) {
    const Id track = events.track[event];
    if (!events.tracks[track].on_device) {
      classify_host_event(events, event);
    } else if (is_work[track]) {
      events.category[event] = kind_of_work(events.names.all()[events.name[event]]);
    } else {
      events.category[event] = Category::kDeviceAnnotation;
    }
  }
}

}  // namespace cliffless::trace
