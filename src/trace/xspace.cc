#include "trace/xspace.h"

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <unordered_map>

#include "trace/error.h"
#include "trace/json_text.h"
#include "trace/xprof.h"

namespace cliffless::trace {
namespace {

using protozero::pbf_reader;
using protozero::tag_and_type;
constexpr auto kBytes = protozero::pbf_wire_type::length_delimited;
constexpr auto kNumber = protozero::pbf_wire_type::varint;

// The numbers of the fields are those of xplane.proto.
constexpr std::uint32_t kPlanes = 1, kErrors = 2, kWarnings = 3, kHostnames = 4;
constexpr std::size_t kLongestPrefix = 1 + protozero::max_varint_length;
constexpr std::size_t kLongestText = 4096;  // An instruction may list thousands of operands.
constexpr std::size_t kMostWarnings = 8;

// The stats that are kept, and their names in Python's `Details`. Of two, the later one holds.
constexpr std::pair<std::string_view, std::string_view> kDetails[] = {
    {"hlo_category", "category"}, {"hlo_module", "module"},
    {"hlo_op", "instruction"},    {"tf_op", "node"},
    {"shape", "problem"},
};

std::string_view view_of(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

pbf_reader reader_of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

// The last of one field, or its default.
std::string_view text_field(std::string_view bytes, std::uint32_t field) {
  std::string_view text;
  for (pbf_reader message = reader_of(bytes); message.next(field, kBytes);) text = view_of(message);
  return text;
}

std::int64_t number_field(std::string_view bytes, std::uint32_t field) {
  std::int64_t number = 0;
  for (pbf_reader message = reader_of(bytes); message.next(field, kNumber);) {
    number = message.get_int64();
  }
  return number;
}

void for_each(std::string_view bytes, std::uint32_t field, const auto& visit) {
  for (pbf_reader message = reader_of(bytes); message.next(field, kBytes);) visit(view_of(message));
}

// The next field of the outermost message, which is read a plane at a time.
struct Field {
  std::uint32_t number;
  std::size_t prefix;
  std::size_t size;
};

std::optional<Field> field_at(std::string_view head) {
  if (head.empty() || (head[0] & 7) != static_cast<int>(kBytes)) return std::nullopt;
  const char* next = head.data() + 1;
  const std::uint64_t size = protozero::decode_varint(&next, head.data() + head.size());
  if (size >> 31 != 0) return std::nullopt;  // Protobuf's own limit.
  return Field{static_cast<std::uint32_t>(static_cast<unsigned char>(head[0]) >> 3),
               static_cast<std::size_t>(next - head.data()), size};
}

class PlaneReader {
 public:
  PlaneReader(std::string_view plane, Events& events)
      : plane_(plane), name_(text_field(plane, 2)), events_(events) {
    for_each(plane, 4, [&](std::string_view entry) {
      event_kinds_[number_field(entry, 1)].bytes = text_field(entry, 2);
    });
    for_each(plane, 5, [&](std::string_view entry) {
      stat_names_[number_field(entry, 1)] = text_field(text_field(entry, 2), 2);
    });
  }

  // Returns how many events have no valid time.
  std::size_t read(std::map<std::string, std::string>& products) {
    std::map<std::string_view, std::string> stats;
    for_each_stat(plane_, 6, [&](std::string_view name, const std::string& value) {
      stats[name] = value;
      if (name.ends_with("_version")) note(name, value);
    });
    if (const std::string product = product_of(stats); !product.empty()) products[name_] = product;
    if (is_plane(name_)) for_each(plane_, 3, [&](std::string_view line) { read_line(line); });
    return untimed_;
  }

  void note(std::string_view key, std::string_view text) {
    append_json_string(events_.metadata.emplace_back(key, "").second, text);
  }

 private:
  struct EventKind {
    std::string_view bytes;
    Id name = kNone;  // Until the first event of the kind.
    std::string details;
  };

  static std::string product_of(std::map<std::string_view, std::string>& stats) {
    for (const char* key : {"device_type_string", "gpu_device_name"}) {
      if (!stats[key].empty()) return stats[key];
    }
    if (stats["core_count"].empty()) return "";
    return stats["device_vendor"] + (stats["device_vendor"].empty() ? "" : " ") + "GPU of " +
           stats["core_count"] + " multiprocessors";
  }

  void for_each_stat(std::string_view owner, std::uint32_t field, const auto& visit) {
    for_each(owner, field, [&](std::string_view stat) {
      std::int64_t id = 0;
      std::string& value = value_.erase();
      for (pbf_reader message = reader_of(stat); message.next();) {
        switch (message.tag_and_type()) {
          case tag_and_type(1, kNumber):
            id = message.get_int64();
            break;
          case tag_and_type(3, kNumber):
          case tag_and_type(4, kNumber):
            value = std::to_string(message.get_int64());
            break;
          case tag_and_type(5, kBytes):
            value = view_of(message).substr(0, kLongestText);
            break;
          case tag_and_type(7, kNumber):
            value = stat_name(message.get_int64()).substr(0, kLongestText);
            break;
          default:
            message.skip();
        }
      }
      visit(stat_name(id), value);
    });
  }

  std::string_view stat_name(std::int64_t id) const {
    const auto found = stat_names_.find(id);
    return found == stat_names_.end() ? "" : found->second;
  }

  static void add_detail(std::string& details, std::string_view stat, std::string_view value) {
    if (stat == "name" && value.find('/') != std::string_view::npos) stat = "tf_op";  // JAX's.
    for (const auto& [written, key] : kDetails) {
      if (stat == written && value != "XlaModule:") append_json_member(details, key, value);
    }
  }

  // A TPU's operation is named by its whole instruction, and displayed by the instruction's name.
  void describe(EventKind& kind) {
    std::string_view name = text_field(kind.bytes, 2).substr(0, kLongestText);
    const std::size_t equals = name.find(" = ");
    if (is_device_plane(name_) && equals != std::string_view::npos) {
      append_json_member(kind.details, "text", name);
      name = name.substr(0, equals).substr(name.starts_with('%') ? 1 : 0);
    }
    kind.name = events_.names.intern(name);
    for_each_stat(kind.bytes, 5, [&](std::string_view stat, const std::string& value) {
      add_detail(kind.details, stat, value);
    });
  }

  void read_line(std::string_view line) {
    const std::string label(text_field(line, 2));
    const bool on_device = is_device_plane(name_);
    if (on_device && repeats_work(label)) return;
    const Id track = events_.track_of({name_, std::to_string(number_field(line, 1)), label});
    const Time origin = number_field(line, 3);
    for_each(line, 4, [&](std::string_view event) {
      const std::int64_t offset = number_field(event, 2);
      const std::int64_t length = number_field(event, 3);
      if (length == 0 && !on_device) return;
      constexpr std::int64_t kLatest = std::int64_t{1} << 61;  // Picoseconds: 26 days.
      const auto kind = event_kinds_.find(number_field(event, 1));
      if (origin < -kLongestDuration || origin > kLatestTimestamp || offset < -kLatest ||
          offset > kLatest || length < 0 || length > kLatest || kind == event_kinds_.end()) {
        ++untimed_;
        return;
      }
      const auto rounded = [](std::int64_t picoseconds) { return (picoseconds + 500) / 1000; };
      add({.start = origin + rounded(offset),
           .duration = rounded(offset + length) - rounded(offset),
           .track = track},
          event, kind->second);
    });
  }

  void add(Event event, std::string_view bytes, EventKind& kind) {
    if (kind.name == kNone) describe(kind);
    event.name = kind.name;
    details_ = kind.details;
    for_each_stat(bytes, 4, [&](std::string_view stat, const std::string& value) {
      if (stat == "correlation_id") {
        event.links.call = static_cast<std::uint32_t>(std::strtoull(value.c_str(), nullptr, 10));
      } else if (stat == "step_num") {
        event.name = events_.names.intern(step_name(value));
      }
      add_detail(details_, stat, value);
    });
    event.detail = events_.detail_of(details_);
    events_.add(event);
  }

  std::string_view plane_;
  std::string name_;
  Events& events_;
  std::unordered_map<std::int64_t, EventKind> event_kinds_;
  std::unordered_map<std::int64_t, std::string_view> stat_names_;
  std::string value_;
  std::string details_;
  std::size_t untimed_ = 0;
};

bool read_fields(Input& bytes, Events& events, std::map<std::string, std::string>& products) {
  std::size_t untimed = 0;
  bool is_whole = true;
  while (!bytes.peek().empty()) {
    const std::string_view head = bytes.peek(kLongestPrefix);
    const bool has_length = head.size() >= kLongestPrefix ||
                            std::ranges::any_of(head.substr(1), [](char c) { return !(c & 0x80); });
    const std::optional<Field> field = has_length ? field_at(head) : Field{0, 0, kLongestPrefix};
    if (!field) throw protozero::invalid_tag_exception();
    const std::string_view whole = bytes.peek(field->prefix + field->size);
    // A plane names its events at its end, so nothing can be read of one that is cut.
    is_whole = whole.size() >= field->prefix + field->size;
    if (!is_whole) break;
    const std::string_view content = whole.substr(field->prefix, field->size);
    if (field->number == kPlanes) untimed += PlaneReader(content, events).read(products);
    if (field->number == kHostnames) PlaneReader({}, events).note("host_name", content);
    if ((field->number == kErrors || field->number == kWarnings) &&
        events.warnings.size() < kMostWarnings) {
      events.warnings.push_back("the profiler says: " + std::string(content.substr(0, 200)));
    }
    bytes.skip(field->prefix + field->size);
  }
  events.warn_of_untimed(untimed);
  return is_whole;
}

}  // namespace

bool is_xspace(std::string_view head) {
  constexpr std::size_t kToName = 40;  // The first plane's length and id come before it.
  const std::string_view start = head.substr(0, kToName);
  const bool has_tag = start.find('\x12') != std::string_view::npos;
  return head.starts_with('\n') && has_tag &&
         (is_plane(start) || start.find("Task Environment") != std::string_view::npos ||
          start.find("#Chip") != std::string_view::npos);
}

bool read_xspace(Input& bytes, Events& events) {
  events.format = Format::kXSpace;
  std::map<std::string, std::string> products;
  try {
    const bool is_whole = read_fields(bytes, events, products);
    classify_planes(events, products);
    return is_whole;
  } catch (const protozero::exception&) {
    throw TraceError("the XSpace is damaged, after " + std::to_string(events.size()) + " events");
  }
}

}  // namespace cliffless::trace
