#include "trace/nsight.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <unordered_map>

#include "trace/error.h"
#include "trace/json_text.h"
#include "trace/sqlite.h"

namespace cliffless::trace {
namespace {

// By CUPTI's numbers, in the words of PyTorch's profiler.
constexpr const char* kDirections[] = {"",     "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD",
                                       "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD"};
constexpr const char* kMemories[] = {"Pageable", "Pinned", "Device", "Array", "Managed"};

template <std::size_t kCount>
std::string word(const char* const (&words)[kCount], std::int64_t number) {
  return number >= 0 && number < std::ssize(words) ? words[number] : "Unknown";
}

// A global id holds a process's number above a thread's, in 24 bits each.
std::int64_t process_of(std::int64_t global) { return global >> 24 & 0xFFFFFF; }

// Each process numbers its calls from 1.
Links links_of(std::int64_t global, std::int64_t correlation) {
  constexpr std::uint32_t kScatter = 2654435761;
  if (correlation == 0) return {};
  return {static_cast<std::uint32_t>(process_of(global)) * kScatter +
          static_cast<std::uint32_t>(correlation)};
}

class Reader {
 public:
  Reader(Database& database, Events& events) : database_(database), events_(events) {}

  void read() {
    database_.scan("StringIds", {"id", "value"},
                   [&](const Row& row) { strings_[row.number(0)] = row.text(1); });
    read_machine();
    read_device_work();
    database_.scan("CUPTI_ACTIVITY_KIND_RUNTIME",
                   {"start", "end", "globalTid", "correlationId", "nameId"}, [&](const Row& row) {
                     const std::string_view name = strings_[row.number(4)];
                     add_on_host(row,
                                 {.category = Category::kRuntime,
                                  .name = events_.names.intern(name.substr(0, name.find("_v"))),
                                  .links = links_of(row.number(2), row.number(3))});
                   });
    database_.scan(
        "NVTX_EVENTS", {"start", "end", "globalTid", "text", "textId"}, [&](const Row& row) {
          if (row.is_null(1)) return;  // A mark, or a range that was still open.
          add_on_host(row, range(row.is_null(3) ? strings_[row.number(4)] : row.text(3)));
        });
    events_.warn_of_untimed(untimed_);
  }

 private:
  void read_machine() {
    database_.scan("TARGET_INFO_GPU", {"id", "name"}, [&](const Row& row) {
      events_.devices.push_back({std::to_string(row.number(0)), "GPU", std::string(row.text(1))});
    });
    // Under CUDA_VISIBLE_DEVICES, each process may call its GPU number 0.
    database_.scan("TARGET_INFO_CUDA_DEVICE", {"pid", "cudaId", "gpuId"}, [&](const Row& row) {
      if (!row.is_null(2)) gpus_[{row.number(0), row.number(1)}] = row.number(2);
    });
    database_.scan("TARGET_INFO_SYSTEM_ENV", {"name", "value"}, [&](const Row& row) {
      if (row.text(0) != "Hostname" || !events_.metadata.empty()) return;
      append_json_string(events_.metadata.emplace_back("host_name", "").second, row.text(1));
    });
  }

  void read_device_work() {
    scan_work("CUPTI_ACTIVITY_KIND_KERNEL", {"demangledName", "shortName", "none"},
              Category::kKernel, [&](const Row& row) {
                const std::string& name = strings_[row.number(kFirstExtra)];
                return name.empty() ? strings_[row.number(kFirstExtra + 1)] : name;
              });
    scan_work("CUPTI_ACTIVITY_KIND_MEMCPY", {"copyKind", "srcKind", "dstKind"}, Category::kCopy,
              [](const Row& row) {
                return "Memcpy " + word(kDirections, row.number(kFirstExtra)) + " (" +
                       word(kMemories, row.number(kFirstExtra + 1)) + " -> " +
                       word(kMemories, row.number(kFirstExtra + 2)) + ")";
              });
    scan_work("CUPTI_ACTIVITY_KIND_MEMSET", {"none", "none", "none"}, Category::kMemset,
              [](const Row&) { return std::string("Memset"); });
    // By default a graph's replay is one row, and its kernels have none.
    scan_work(
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE", {"graphId", "none", "none"}, Category::kKernel,
        [](const Row& row) { return "CUDA graph " + std::to_string(row.number(kFirstExtra)); });
  }

  static constexpr int kFirstExtra = 7;

  void scan_work(const char* table, const std::array<const char*, 3>& extra, Category category,
                 const std::function<std::string(const Row&)>& name_of) {
    const auto add = [&](const Row& row) {
      const auto mapped = gpus_.find({process_of(row.number(2)), row.number(4)});
      const std::int64_t gpu = mapped == gpus_.end() ? row.number(4) : mapped->second;
      const std::string stream =
          std::to_string(process_of(row.number(2))) + "/" + std::to_string(row.number(5));
      const std::string bytes = row.is_null(6) ? "" : "\"bytes\":" + std::to_string(row.number(6));
      events_.add_between(row.number(0), row.number(1),
                          {.category = category,
                           .name = events_.names.intern(name_of(row)),
                           .track = events_.track_of({std::to_string(gpu), stream, "", true}),
                           .detail = events_.detail_of(bytes),
                           .links = links_of(row.number(2), row.number(3))},
                          untimed_);
    };
    database_.scan(table,
                   {"start", "end", "globalPid", "correlationId", "deviceId", "streamId", "bytes",
                    extra[0], extra[1], extra[2]},
                   add);
  }

  // PyTorch's emit_nvtx writes "aten::mm, seq = 1, op_id = 2, sizes = [[3, 4], [4, 5]], …".
  Event range(std::string_view text) {
    const std::size_t end = std::min(text.find(", seq = "), text.find(", op_id = "));
    const std::string_view name = text.substr(0, end);
    Event event{.category = Category::kAnnotation, .name = events_.names.intern(name)};
    if (end == std::string_view::npos || name.find_first_of("#( ") != std::string_view::npos) {
      return event;
    }
    event.category = Category::kOperator;
    constexpr std::string_view kSizes = ", sizes = ";
    if (const std::size_t at = text.find(kSizes); at != std::string_view::npos) {
      const std::string_view rest = text.substr(at + kSizes.size());
      const std::string_view sizes = rest.substr(0, rest.find_first_not_of("[], 0123456789"));
      event.detail =
          events_.detail_of("\"shapes\":" + std::string(sizes.substr(0, sizes.rfind(']') + 1)));
    }
    return event;
  }

  void add_on_host(const Row& row, Event event) {
    const std::int64_t thread = row.number(2);
    event.track =
        events_.track_of({std::to_string(process_of(thread)), std::to_string(thread & 0xFFFFFF)});
    events_.add_between(row.number(0), row.number(1), event, untimed_);
  }

  Database& database_;
  Events& events_;
  std::unordered_map<std::int64_t, std::string> strings_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> gpus_;
  std::size_t untimed_ = 0;
};

// By the header, which has the size of a page and their number.
bool is_cut_short(std::string_view file) {
  constexpr std::size_t kHeaderBytes = 100;
  if (file.size() < kHeaderBytes) return true;
  const auto field = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (const unsigned char byte : file.substr(at, bytes)) value = value << 8 | byte;
    return value;
  };
  return (field(16, 2) == 1 ? 65536 : field(16, 2)) * field(28, 4) > file.size();
}

}  // namespace

bool is_sqlite(std::string_view head) { return head.starts_with("SQLite format 3"); }

bool read_nsight(Input& bytes, Events& events) {
  events.format = Format::kNsight;
  const std::string_view file = bytes.peek(std::numeric_limits<std::size_t>::max());
  // SQLite opens no database in memory whose header asks for a write-ahead log.
  constexpr std::size_t kVersionsAt = 18;
  std::string changed;
  if (file.substr(std::min(kVersionsAt, file.size())).starts_with("\2\2")) {
    changed = std::string(file).replace(kVersionsAt, 2, "\1\1");
  }
  Database database(changed.empty() ? file : changed);
  Reader(database, events).read();
  if (is_cut_short(file)) return false;
  if (database.is_damaged()) throw TraceError("the SQLite file is damaged; export it again");
  return true;
}

}  // namespace cliffless::trace
