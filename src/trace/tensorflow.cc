#include "trace/tensorflow.h"

#include <algorithm>
#include <tuple>

#include "trace/xprof.h"

namespace cliffless::trace {
namespace {

// Reads a label such as "/device:GPU:0/stream:7 Compute", and says whether the row repeats others.
bool classify(Track& track) {
  const std::string_view label = track.label;
  const std::size_t row = std::min(label.find("/stream:"), label.find("/memcpy"));
  if (row == std::string_view::npos) return false;
  const std::string_view device = label.substr(0, row);
  track.process = device.substr(device.rfind(':') + 1);
  track.on_device = true;
  return label.substr(row).starts_with("/stream:all") || label.substr(row).starts_with("/memcpy");
}

}  // namespace

void find_tensorflow_device_work(Events& events) {
  std::vector<bool> repeats;
  for (Track& track : events.tracks) repeats.push_back(classify(track));

  std::vector<Id> kept;
  std::vector<Id> work;
  for (Id event = 0; event < events.size(); ++event) {
    (events.tracks[events.track[event]].on_device ? work : kept).push_back(event);
  }
  const auto identity = [&](Id event) {
    return std::tie(events.start[event], events.duration[event], events.name[event],
                    events.tracks[events.track[event]].process);
  };
  const auto is_repeat = [&](Id event) -> bool { return repeats[events.track[event]]; };
  std::sort(work.begin(), work.end(), [&](Id a, Id b) {
    return std::tuple(identity(a), is_repeat(a), a) < std::tuple(identity(b), is_repeat(b), b);
  });
  for (std::size_t i = 0; i < work.size(); ++i) {
    const Id event = work[i];
    if (is_repeat(event) && i > 0 && identity(event) == identity(work[i - 1])) continue;
    events.category[event] = kind_of_work(events.names.all()[events.name[event]]);
    kept.push_back(event);
  }
  events.select(kept);
}

}  // namespace cliffless::trace
