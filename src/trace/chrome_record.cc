#include "trace/chrome_record.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "trace/json_text.h"
#include "trace/tensorflow.h"
#include "trace/xprof.h"

namespace cliffless::trace {
namespace {

// The duration of a begin event until its end is found.
constexpr Time kUnended = -1;

struct Convention {
  std::string_view written;
  Category category;
  Format format;
};

constexpr Convention kConventions[] = {
    {"cpu_op", Category::kOperator, Format::kPyTorch},
    {"python_function", Category::kPython, Format::kPyTorch},
    {"cuda_runtime", Category::kRuntime, Format::kPyTorch},
    {"cuda_driver", Category::kRuntime, Format::kPyTorch},
    {"kernel", Category::kKernel, Format::kPyTorch},
    {"gpu_memcpy", Category::kCopy, Format::kPyTorch},
    {"gpu_memset", Category::kMemset, Format::kPyTorch},
    {"user_annotation", Category::kAnnotation, Format::kPyTorch},
    {"gpu_user_annotation", Category::kDeviceAnnotation, Format::kPyTorch},
    {"cuda_sync", Category::kDeviceAnnotation, Format::kPyTorch},
    // Other makers' accelerators.
    {"xpu_runtime", Category::kRuntime, Format::kPyTorch},
    {"xpu_driver", Category::kRuntime, Format::kPyTorch},
    {"mtia_runtime", Category::kRuntime, Format::kPyTorch},
    {"mtia_ccp_events", Category::kKernel, Format::kPyTorch},
    {"hpu_op", Category::kKernel, Format::kPyTorch},
    {"privateuse1_runtime", Category::kRuntime, Format::kPyTorch},
    {"privateuse1_driver", Category::kRuntime, Format::kPyTorch},
    // The schema of 2021.
    {"Operator", Category::kOperator, Format::kPyTorch},
    {"Runtime", Category::kRuntime, Format::kPyTorch},
    {"Kernel", Category::kKernel, Format::kPyTorch},  // Also ONNX Runtime's, for copies too.
    {"Memcpy", Category::kCopy, Format::kPyTorch},
    {"Memset", Category::kMemset, Format::kPyTorch},
    {"Op", Category::kOperator, Format::kTensorFlow},
    {"Node", Category::kOperator, Format::kOnnxRuntime},
    {"Session", Category::kAnnotation, Format::kOnnxRuntime},
};

Convention convention_of(const Record& record) {
  const std::string_view written = record.category;
  // torch.autograd.profiler without Kineto writes no categories.
  if (written.empty() && record.process == "CPU functions") {
    return {written, Category::kOperator, Format::kPyTorch};
  }
  for (const Convention& convention : kConventions) {
    if (convention.written == written) return convention;
  }
  return {written, Category::kOther, Format::kChrome};
}

// A tool that rewrote the file may have made 1 into 1.0 or 1e0. An id may also be any name.
void respell_id(std::string& id) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  if (std::ranges::all_of(id, is_digit) && (id.size() < 2 || id[0] != '0')) return;
  const char* const end = id.data() + id.size();
  double number = 0;
  const auto [stop, error] = std::from_chars(id.data(), end, number);
  constexpr double kLargestExact = 0x1p53;
  if (error == std::errc() && stop == end && std::abs(number) <= kLargestExact &&
      number == std::trunc(number)) {
    id = std::to_string(static_cast<std::int64_t>(number));
  }
}

std::uint32_t link_number(std::string_view text) {
  std::uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return static_cast<std::uint32_t>(number);
}

// Before 2022 the profiler filed annotations under operators.
bool names_an_annotation(std::string_view name) {
  return name.find('#') != std::string_view::npos || name.starts_with("nccl:") ||
         name.starts_with("gloo:");
}

// "<built-in method add of Tensor object at 0x7f…>" would be a new name for every tensor.
void drop_address(std::string& name) {
  if (!name.ends_with('>')) return;
  const std::size_t address = name.rfind(" at 0x");
  if (address != std::string::npos) name.erase(address, name.size() - 1 - address);
}

}  // namespace

void Record::clear() {
  for (std::string* field :
       {&phase, &category, &name, &process, &thread, &timestamp, &duration, &correlation,
        &external_id, &stream, &label, &operator_type, &step, &details}) {
    field->clear();
  }
}

void RecordReader::add(Record& record) {
  for (std::string* id : {&record.process, &record.thread, &record.stream, &record.correlation,
                          &record.external_id}) {
    respell_id(*id);
  }
  const char phase = record.phase.size() == 1 ? record.phase[0] : '\0';
  if (phase == 'M') {
    if (record.name == "process_name") process_names_[record.process] = record.label;
    if (record.name == "thread_name") thread_names_[{record.process, record.thread}] = record.label;
  }
  if (phase != 'X' && phase != 'B' && phase != 'E') return;

  const auto start = parse_timestamp(record.timestamp, Unit::kMicroseconds);
  const auto duration = phase == 'X' ? parse_duration(record.duration, Unit::kMicroseconds) : 0;
  if (!start || !duration) {
    ++untimed_;
    return;
  }
  // The row is found first, because `describe` may change the thread.
  auto* marks = phase == 'X' ? nullptr : &marks_[{record.process, record.thread}];
  std::optional<Event> event = phase == 'E' ? std::nullopt : describe(record);
  if (marks) marks->push_back({*start, event ? events_.size() : kNone, phase == 'B'});
  if (event) {
    event->start = *start;
    event->duration = marks ? kUnended : *duration;
    events_.add(*event);
  }
}

std::optional<Event> RecordReader::describe(Record& record) {
  if (record.category == "Trace") return std::nullopt;  // The profiler's own lifetime.
  auto [written, category, format] = convention_of(record);
  events_.format = std::max(events_.format, format);
  Links links{link_number(record.correlation), link_number(record.external_id)};

  if (format == Format::kChrome && !record.step.empty()) {
    record.name = step_name(record.step);
  } else if (category == Category::kPython) {
    drop_address(record.name);
  } else if (category == Category::kKernel && !record.operator_type.empty()) {
    if (record.name.starts_with("Memcpy")) category = Category::kCopy;
    if (!record.stream.empty()) record.thread = record.stream;
    links.operation = nodes_.intern(record.label);
  } else if (category == Category::kOperator && format == Format::kPyTorch) {
    if (names_an_annotation(record.name)) category = Category::kAnnotation;
  } else if (format == Format::kTensorFlow) {
    append_json_member(record.details, "node", record.label);
  } else if (written == "Node" && !record.operator_type.empty()) {
    constexpr std::string_view kSuffix = "_kernel_time";
    if (!record.name.ends_with(kSuffix)) return std::nullopt;  // Fences, which take no time.
    append_json_member(
        record.details, "node",
        std::string_view(record.name).substr(0, record.name.size() - kSuffix.size()));
    links.operation = nodes_.intern(record.name);
    record.name = record.operator_type;
  }

  Event event{.category = category, .name = events_.names.intern(record.name), .links = links};
  const bool on_device = is_device_work(category) || category == Category::kDeviceAnnotation;
  event.track = events_.track_of({record.process, record.thread, "", on_device});
  event.detail = events_.detail_of(record.details);
  // TensorFlow ties a kernel to its operator by the node's name alone.
  if (format == Format::kTensorFlow) event.links.operation = event.detail;
  return event;
}

void RecordReader::pair_marks() {
  std::size_t unpaired = 0;
  for (auto& [row, marks] : marks_) {
    std::stable_sort(marks.begin(), marks.end(),
                     [](const Mark& a, const Mark& b) { return a.time < b.time; });
    std::vector<Id> open;
    for (const Mark& mark : marks) {
      if (mark.begins) {
        open.push_back(mark.event);
      } else if (open.empty()) {
        ++unpaired;
      } else {
        const Id event = open.back();
        if (event != kNone) events_.duration[event] = mark.time - events_.start[event];
        open.pop_back();
      }
    }
    unpaired += open.size();
  }
  marks_.clear();
  if (unpaired == 0) return;
  std::vector<Id> ended;
  for (Id event = 0; event < events_.size(); ++event) {
    if (events_.duration[event] != kUnended) ended.push_back(event);
  }
  events_.select(ended);
  events_.warnings.push_back("begin or end events without a partner were left out: " +
                             std::to_string(unpaired));
}

void RecordReader::finish() {
  pair_marks();
  events_.warn_of_untimed(untimed_);
  const bool tensorflow = events_.format == Format::kTensorFlow;
  for (Track& track : events_.tracks) {
    track.label =
        tensorflow ? process_names_[track.process] : thread_names_[{track.process, track.thread}];
  }
  if (tensorflow) find_tensorflow_device_work(events_);
  const auto names_plane = [](const auto& process) { return is_plane(process.second); };
  if (events_.format == Format::kChrome && std::ranges::any_of(process_names_, names_plane)) {
    for (Track& track : events_.tracks) track.process = process_names_[track.process];
    classify_planes(events_, {});
  }
}

}  // namespace cliffless::trace
