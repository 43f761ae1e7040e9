#include "trace/read.h"

#include <algorithm>
#include <utility>

#include "trace/chrome_json.h"
#include "trace/encoding.h"
#include "trace/error.h"
#include "trace/gzip.h"
#include "trace/nsight.h"
#include "trace/onednn_log.h"
#include "trace/rocprof.h"
#include "trace/timeline.h"
#include "trace/xspace.h"

namespace cliffless::trace {
namespace {

// A program may print this much before oneDNN's first line.
constexpr std::size_t kHeadMiB = 4;
// Inflating this much takes under a second.
constexpr std::size_t kMostBytesCheckedForDamage = std::size_t{256} << 20;
// A pipe may have no end. What a trace keeps beside its events, such as stack frames, is far less.
constexpr std::size_t kLongestLullGiB = 1;
// These are read a whole plane, or the whole file, at a time.
constexpr std::size_t kLargestPlaneGiB = 2;
constexpr std::size_t kLargestDatabaseGiB = 8;

// What users mistake for a trace that we read.
struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view advice;
};
constexpr Signature kSignatures[] = {
    {0, "PK\x03\x04", "a zip archive; unpack it and give the folder"},
    {257, "ustar", "a tar archive; unpack it and give the folder"},
    {0, "\x1f\x8b", "gzipped twice; unpack it once"},
    {0, "\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"},
    {0, "\xfd\x37zXZ", "compressed with xz; unpack it, or use gzip"},
    {0, "BZh", "compressed with bzip2; unpack it, or use gzip"},
    {0, "NVIDIA Tegra Profiler Report",
     "a report of Nsight Systems; export it with `nsys export --type sqlite` and give the result"},
    {0, "version https://git-lfs", "a Git LFS pointer; fetch it with `git lfs pull`"},
};

void refuse_known_others(std::string_view head) {
  for (const auto& [offset, bytes, advice] : kSignatures) {
    if (head.substr(std::min(offset, head.size())).starts_with(bytes)) {
      throw TraceError("the file is " + std::string(advice));
    }
  }
}

// Returns false if the text ends early.
bool read_text(Input& text, Events& events) {
  const std::string_view head = text.peek(kHeadMiB << 20).substr(0, kHeadMiB << 20);
  const std::size_t first = head.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) throw TraceError("the file is empty");
  // A log, too, may start with a bracket, and a trace may quote a verbose line.
  const bool bracket = head[first] == '{' || head[first] == '[';
  const std::string_view before_events = bracket ? head.substr(0, head.find("\"ph\"")) : head;
  const std::size_t fields = find_onednn_fields(before_events);
  const bool log = fields != std::string_view::npos &&
                   head.substr(0, fields).find("\"traceEvents\"") == std::string_view::npos;
  if (!bracket) refuse_known_others(head);
  if (is_rocprof(head)) return read_rocprof(text, events);
  if (log) return read_onednn_log(text, events);
  if (bracket) return read_chrome_json(text, events);
  throw TraceError(
      "not a trace: expected the JSON of the PyTorch, TensorFlow or ONNX Runtime profiler or of "
      "rocprofv3, an xplane.pb, the SQLite export of Nsight Systems, or a "
      "log with \"onednn_verbose\" lines in its first " +
      std::to_string(kHeadMiB) + " MiB, plain or gzipped");
}

// Damaged gzip data turns to nonsense long before the checksum at its end says why.
void throw_if_damaged(Input& inflated) {
  for (std::size_t checked = 0; checked < kMostBytesCheckedForDamage;) {
    const std::size_t size = inflated.peek().size();
    if (size == 0) return;
    inflated.skip(size);
    checked += size;
  }
}

// Refuses a source that goes on and on without adding to `events`.
Source watched(Source source, const Events& events) {
  return [source = std::move(source), &events, seen = Id{0},
          lull = std::size_t{0}](std::string& out) mutable {
    const std::size_t kept = out.size();
    const bool more = source(out);
    lull = std::exchange(seen, events.size()) == events.size() ? lull + out.size() - kept : 0;
    const std::size_t limit = events.format == Format::kNsight   ? kLargestDatabaseGiB
                              : events.format == Format::kXSpace ? kLargestPlaneGiB
                                                                 : kLongestLullGiB;
    if (lull > limit << 30) {
      throw TraceError("it goes on without an event for longer than the limit of " +
                       std::to_string(limit) + " GiB");
    }
    return more;
  };
}

bool read_bytes(Input& bytes, Events& events) {
  constexpr std::size_t kSignatureBytes = 64;
  if (is_sqlite(bytes.peek(kSignatureBytes))) return read_nsight(bytes, events);
  if (is_xspace(bytes.peek(kSignatureBytes))) return read_xspace(bytes, events);
  Input text(watched(as_utf8(bytes), events));
  return read_text(text, events);
}

bool read_gzip(Input& file, Events& events) {
  bool cut_short = false;
  Input bytes(watched(inflated(file, cut_short), events));
  try {
    return read_bytes(bytes, events) && !cut_short;
  } catch (const TraceError&) {
    throw_if_damaged(bytes);
    if (cut_short) throw TraceError("the gzip data is damaged or cut short; copy the file again");
    throw;
  }
}

[[noreturn]] void refuse_for_no_events(const Events& events, bool whole) {
  if (!whole) throw TraceError("the file is cut short before its first event");
  if (!events.warnings.empty()) throw TraceError("no event can be read; " + events.warnings.back());
  if (events.format == Format::kNsight) {
    throw TraceError(
        "this SQLite file has no CUDA or NVTX events of Nsight Systems; record with "
        "`nsys profile --trace=cuda,nvtx`");
  }
  throw TraceError(events.format == Format::kOneDnn
                       ? "the log times no primitive; record it with ONEDNN_VERBOSE=1"
                       : "the trace has no timed event; was the profiler active during any work?");
}

}  // namespace

Events read(Source source) {
  Events events;
  Input file(watched(std::move(source), events));
  const bool whole = is_gzip(file) ? read_gzip(file, events) : read_bytes(file, events);
  if (events.size() == 0) refuse_for_no_events(events, whole);
  events.truncated = !whole;
  if (events.truncated) {
    events.warnings.insert(events.warnings.begin(),
                           "the file is truncated; it was read as far as it goes (" +
                               std::to_string(events.size()) + " events)");
  }
  arrange(events);
  return events;
}

}  // namespace cliffless::trace
