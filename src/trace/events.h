#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "trace/nanoseconds.h"

namespace cliffless::trace {

// An index into the columns, or into a table of strings or tracks.
using Id = std::int32_t;
inline constexpr Id kNone = -1;

// In order of precedence: the formats share a few categories, and the later one explains them.
enum class Format {
  kChrome,
  kPyTorch,
  kTensorFlow,
  kOnnxRuntime,
  kOneDnn,
  kXSpace,
  kNsight,
  kRocprof
};

// Python's `Category` repeats these numbers.
enum class Category : std::uint8_t {
  kKernel,
  kCopy,
  kMemset,
  kRuntime,
  kOperator,
  kAnnotation,
  kPython,
  kDeviceAnnotation,
  kOther,
};

constexpr bool is_device_work(Category category) { return category <= Category::kMemset; }

// Keeps each distinct string once. The empty one is number 0.
class Strings {
 public:
  Strings() { intern(""); }
  Strings(Strings&&) = default;
  Strings& operator=(Strings&&) = default;

  Id intern(std::string_view text);
  const std::deque<std::string>& all() const { return texts_; }

 private:
  std::deque<std::string> texts_;  // A deque never moves what `ids_` points into.
  std::unordered_map<std::string_view, Id> ids_;
};

// A host thread or a device's stream.
struct Track {
  std::string process;
  std::string thread;
  std::string label;
  bool on_device = false;
};

// What a file says of an accelerator. `id` is the `process` of its tracks.
struct Device {
  std::string id;
  std::string kind;  // Such as "GPU".
  std::string name;
};

// The profiler's numbers for who caused what, cut to 32 bits; 0 is none.
struct Links {
  std::uint32_t call = 0;       // Shared by a runtime call and the device work that it starts.
  std::uint32_t operation = 0;  // An operator's own, repeated by its calls and their work.
};

struct Event {
  Time start = 0;
  Time duration = 0;
  Category category = Category::kOther;
  Id name = 0;
  Id track = 0;
  Id detail = 0;
  Links links;
};

// A trace, as columns: 45 bytes an event once it is arranged.
struct Events {
  Id size() const { return static_cast<Id>(start.size()); }
  Time end(Id event) const { return start[event] + duration[event]; }
  void add(const Event& event);
  // The number of the track with this process, thread and side, which is added if it is new.
  Id track_of(Track row);
  // The number of the details with these members of a JSON object; 0 for none.
  Id detail_of(std::string_view members);
  // Leaves out, and counts, an event whose times are out of range.
  void add_between(Time begin, Time finish, Event event, std::size_t& untimed);
  void warn_of_untimed(std::size_t untimed);
  // Keeps the listed events, in that order. For use before `arrange`.
  void select(const std::vector<Id>& order);

  Format format = Format::kChrome;
  std::vector<Time> start;
  std::vector<Time> duration;
  std::vector<Category> category;
  std::vector<Id> name;
  std::vector<Id> track;
  std::vector<Id> detail;
  std::vector<Links> links;

  // `arrange` fills these, and empties `links`.
  Time origin = 0;
  std::vector<Id> launch;
  std::vector<Id> parent;
  std::vector<Time> self_time;

  Strings names;
  Strings details;  // JSON objects.
  std::vector<Track> tracks;
  std::vector<Device> devices;                                // Unless the metadata has them.
  std::vector<std::pair<std::string, std::string>> metadata;  // Keys and JSON values.
  std::vector<std::string> warnings;
  bool truncated = false;

 private:
  Strings track_keys_;
  std::string scratch_;
};

}  // namespace cliffless::trace
