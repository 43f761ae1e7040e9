#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/events.h"

namespace cliffless::trace {

// One entry of a trace in Chrome's event format, as text. What is absent is empty.
struct Record {
  void clear();

  std::string phase;
  std::string category;
  std::string name;
  std::string process;
  std::string thread;
  std::string timestamp;
  std::string duration;
  // From its arguments:
  std::string correlation;
  std::string external_id;
  std::string stream;
  std::string label;          // A row's name, or that of the graph's node behind the event.
  std::string operator_type;  // ONNX Runtime's "op_name".
  std::string step;           // The number on a step's mark, in TensorFlow 2 and JAX.
  std::string details;        // Members of a JSON object.
};

// Turns records into events, by the conventions of the profiler that each category belongs to.
class RecordReader {
 public:
  explicit RecordReader(Events& events) : events_(events) {}

  // May change the record.
  void add(Record& record);
  void finish();

 private:
  using Row = std::pair<std::string, std::string>;  // Process and thread.
  struct Mark {
    Time time;
    Id event;  // Only on a begin, and only if it is worth keeping.
    bool begins;
  };

  std::optional<Event> describe(Record& record);
  void pair_marks();

  Events& events_;
  Strings nodes_;  // ONNX Runtime ties a kernel to its node by name.
  std::map<std::string, std::string> process_names_;
  std::map<Row, std::string> thread_names_;
  std::map<Row, std::vector<Mark>> marks_;
  std::size_t untimed_ = 0;
};

}  // namespace cliffless::trace
