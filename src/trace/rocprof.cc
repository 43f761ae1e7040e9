#include "trace/rocprof.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <unordered_map>

#include "trace/error.h"
#include "trace/json_stream.h"
#include "trace/json_text.h"

namespace cliffless::trace {
namespace {

// One entry of a list, by the paths of its values, such as "dispatch_info.kernel_id".
using Entry = std::unordered_map<std::string, std::string>;

constexpr std::string_view kLists[] = {
    "metadata",
    "agents",
    "kernel_symbols",
    "strings.buffer_records",
    "strings.marker_api",
    "buffer_records.kernel_dispatch",
    "buffer_records.hip_api",
    "buffer_records.marker_api",
    "buffer_records.memory_copy",
};
constexpr std::size_t kProcessDepth = 3;   // {"rocprofiler-sdk-tool": [{ … }]}
constexpr std::size_t kMostValues = 4096;  // Of one entry.

constexpr std::string_view kTables[] = {"metadata", "agents", "kernel_symbols", "strings"};
constexpr std::size_t kMostWaiting = 500'000;  // Records, of about 2 kB each.

// Invalid text gives a number that is no valid time.
std::int64_t number_in(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? number : -kLatestTimestamp;
}

// rocprofv3 writes its tables before the records that refer to them. In a file whose keys were
// sorted since, the records wait for the end of their process.
class Records {
 public:
  explicit Records(Events& events) : events_(events) {}

  void add(std::string_view list, Entry& entry) {
    if (list == "metadata") {
      process_ = entry["pid"];
      append_json_string(events_.metadata.emplace_back("host_name", "").second,
                         entry["node.hostname"]);
    } else if (list == "agents") {
      add_agent(entry);
    } else if (list == "kernel_symbols") {
      const std::string& name = entry["formatted_kernel_name"];
      kernels_[entry["kernel_id"]] = name.empty() ? entry["kernel_name"] : name;
    } else if (list == "strings.buffer_records") {
      operations_.push_back(entry);
    } else if (list == "strings.marker_api") {
      markers_[entry["key"]] = entry["value"];
    } else if (const std::string kind(list.substr(list.find('.') + 1));
               tables_.size() == std::size(kTables)) {
      add_record(kind, entry);
    } else if (waiting_.size() < kMostWaiting) {
      waiting_.emplace_back(kind, entry);
    } else {
      throw TraceError("its records come before their names; give the file as rocprofv3 wrote it");
    }
  }

  void begin_section(std::string_view key) {
    if (std::ranges::count(kTables, key) > 0) tables_.emplace(key);
  }

  void end_process() {
    for (auto& [kind, entry] : waiting_) add_record(kind, entry);
    waiting_.clear();
    tables_.clear();
    operations_.clear();
    markers_.clear();
  }

  void finish() {
    end_process();
    events_.warn_of_untimed(untimed_);
  }

 private:
  void add_agent(Entry& entry) {
    if (entry["type"] != "2") return;  // A CPU.
    const std::string& index = entry[entry.contains("gpu_index") ? "gpu_index" : "node_id"];
    gpus_[entry["id.handle"]] = index;
    events_.devices.push_back({index, "GPU", entry["product_name"]});
  }

  void add_record(std::string_view kind, Entry& entry) {
    const std::string& correlation = entry["correlation_id.internal"];
    Event event{.links = {static_cast<std::uint32_t>(number_in(correlation))}};
    Track track{process_, entry["thread_id"]};
    std::string name = operation_of(entry);
    if (kind == "kernel_dispatch") {
      event.category = Category::kKernel;
      name = kernels_[entry["dispatch_info.kernel_id"]];
      track =
          on_gpu(entry["dispatch_info.agent_id.handle"], entry["dispatch_info.queue_id.handle"]);
    } else if (kind == "memory_copy") {
      const bool leaves = gpus_.contains(entry["src_agent_id.handle"]);
      const bool arrives = gpus_.contains(entry["dst_agent_id.handle"]);
      if (!leaves && !arrives) return;
      event.category = Category::kCopy;
      name = std::string("Memcpy ") + (leaves ? "D" : "H") + "to" + (arrives ? "D" : "H");
      track = on_gpu(entry[arrives ? "dst_agent_id.handle" : "src_agent_id.handle"], "copies");
      std::string details;
      append_json_member(details, "bytes", entry["bytes"]);
      event.detail = events_.detail_of(details);
    } else if (kind == "hip_api") {
      event.category = Category::kRuntime;
    } else {
      event.category = Category::kAnnotation;
      if (markers_.contains(correlation)) name = markers_[correlation];
    }
    event.name = events_.names.intern(name.empty() ? "unnamed" : name);
    event.track = events_.track_of(std::move(track));
    events_.add_between(number_in(entry["start_timestamp"]), number_in(entry["end_timestamp"]),
                        event, untimed_);
  }

  std::string operation_of(Entry& entry) {
    const std::int64_t kind = number_in(entry["kind"]);
    if (kind < 0 || kind >= std::ssize(operations_)) return "";
    const auto found = operations_[kind].find("operations." + entry["operation"]);
    return found == operations_[kind].end() ? "" : found->second;
  }

  Track on_gpu(const std::string& agent, const std::string& queue) const {
    const auto found = gpus_.find(agent);
    return {found == gpus_.end() ? agent : found->second, queue, "", true};
  }

  Events& events_;
  std::string process_;
  Entry gpus_;
  Entry kernels_;
  Entry markers_;
  std::vector<Entry> operations_;  // For each kind of record.
  std::set<std::string> tables_;   // Those of this process that have come.
  std::vector<std::pair<std::string, Entry>> waiting_;
  std::size_t untimed_ = 0;
};

class Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  explicit Handler(Records& records) : records_(records) {}

  bool Default() { return String("", 0, false); }
  bool RawNumber(const char* text, rapidjson::SizeType length, bool) {
    const std::string_view number(text, length);
    const std::size_t point = number.find('.');
    const bool is_whole = point < length && number.find_first_not_of('0', point + 1) >= length;
    return String(text, is_whole ? static_cast<rapidjson::SizeType>(point) : length, false);
  }
  bool String(const char* text, rapidjson::SizeType length, bool) {
    count_item();
    if (entry_depth_ > 0 && entry_.size() < kMostValues && is_wanted()) {
      entry_[path(entry_depth_ - 1, levels_.size())].assign(text, length);
    }
    return true;
  }
  bool Key(const char* text, rapidjson::SizeType length, bool) {
    levels_.back().key.assign(text, length);
    if (levels_.size() == kProcessDepth) records_.begin_section(levels_.back().key);
    return true;
  }

  bool StartArray() { return open(true); }
  bool StartObject() {
    const std::size_t depth = levels_.size();
    if (entry_depth_ == 0 && depth >= kProcessDepth) {
      list_ = path(kProcessDepth - 1, depth - levels_.back().is_array);
      if (std::ranges::count(kLists, list_) > 0) entry_depth_ = depth + 1;
    }
    return open(false);
  }
  bool EndArray(rapidjson::SizeType) { return close(); }
  bool EndObject(rapidjson::SizeType) { return close(); }

 private:
  struct Level {
    bool is_array;
    std::size_t items = 0;
    std::string key;  // In an array, the index.
  };

  std::string path(std::size_t first, std::size_t end) const {
    std::string joined;
    for (std::size_t level = first; level < end; ++level) {
      joined.append(level > first ? "." : "").append(levels_[level].key);
    }
    return joined;
  }

  // An agent lists hundreds of caches, which would crowd out the values behind them.
  bool is_wanted() const {
    return list_ == "strings.buffer_records" ||
           std::none_of(levels_.begin() + static_cast<std::ptrdiff_t>(entry_depth_), levels_.end(),
                        [](const Level& level) { return level.is_array; });
  }

  void count_item() {
    if (levels_.empty() || !levels_.back().is_array) return;
    levels_.back().key = std::to_string(levels_.back().items++);
  }

  bool open(bool is_array) {
    count_item();
    levels_.push_back({is_array});
    check_nesting(std::ssize(levels_));
    return true;
  }

  bool close() {
    if (levels_.size() == entry_depth_) {
      records_.add(list_, entry_);
      entry_.clear();
      entry_depth_ = 0;
    }
    if (levels_.size() == kProcessDepth) records_.end_process();
    levels_.pop_back();
    return true;
  }

  Records& records_;
  std::vector<Level> levels_;
  std::string list_;
  Entry entry_;
  std::size_t entry_depth_ = 0;  // Inside an entry, its depth; elsewhere 0.
};

}  // namespace

bool is_rocprof(std::string_view head) {
  const std::size_t key = std::min(head.find_first_not_of("{ \t\r\n"), head.size());
  return head.substr(key).starts_with("\"rocprofiler-sdk-tool\"");
}

bool read_rocprof(Input& text, Events& events) {
  events.format = Format::kRocprof;
  Records records(events);
  Handler handler(records);
  Input json(mended_json(text));
  Stream stream(json);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kJsonFlags>(stream, handler);
  if (result.IsError() && !stream.only_padding_remains()) {
    throw TraceError("the JSON is damaged " + place_and_cause(result, ""));
  }
  records.finish();
  return !result.IsError();
}

}  // namespace cliffless::trace
