#include "trace/chrome_json.h"

#include "trace/chrome_record.h"
#include "trace/error.h"
#include "trace/json_stream.h"
#include "trace/json_text.h"

namespace cliffless::trace {
namespace {

// Beside the events a file may hold anything, of any size, such as stack frames.
constexpr std::size_t kLargestMetadataValue = std::size_t{256} << 10;
constexpr std::size_t kMostMetadataKeys = 256;
// An array with no event among its first entries is some other data, so stop reading it.
constexpr std::size_t kEntriesBeforeRefusal = 1000;
// So is an object with none this far in. Profilers write a few KiB before the events.
constexpr std::size_t kBytesBeforeRefusal = std::size_t{32} << 20;

struct Field {
  std::string_view key;
  std::string Record::* member;
};
constexpr Field kEventFields[] = {
    {"ph", &Record::phase},     {"cat", &Record::category}, {"name", &Record::name},
    {"pid", &Record::process},  {"tid", &Record::thread},   {"ts", &Record::timestamp},
    {"dur", &Record::duration},
};
constexpr Field kArgumentFields[] = {
    {"correlation", &Record::correlation},
    {"correlation_id", &Record::correlation},
    {"step_num", &Record::step},
    {"External id", &Record::external_id},
    {"external id", &Record::external_id},
    {"stream", &Record::stream},
    {"name", &Record::label},
    {"op_name", &Record::operator_type},
    {"parent_name", &Record::label},
};

// The arguments that are kept, and their names in Python's `Details`.
constexpr std::pair<std::string_view, std::string_view> kDetails[] = {
    {"Input Dims", "shapes"},
    {"Input dims", "shapes"},
    {"Input Strides", "strides"},
    {"Input type", "types"},
    {"Concrete Inputs", "arguments"},
    {"bytes", "bytes"},
    {"Collective name", "collective"},
    {"In msg nelems", "elements"},
    {"dtype", "dtype"},
    {"Group size", "group_size"},
    {"Process Group Name", "group"},
    {"input_type_shape", "shapes"},
    {"output_type_shape", "outputs"},
    {"provider", "provider"},
    {"hlo_category", "category"},
    {"hlo_module", "module"},
    {"hlo_op", "instruction"},
    {"long_name", "text"},
    {"tf_op", "node"},
};

class Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  explicit Handler(Events& events) : events_(events), records_(events) {}

  bool Null() { return token("null"); }
  bool Bool(bool value) { return token(value ? "true" : "false"); }

  bool RawNumber(const char* text, rapidjson::SizeType length, bool) {
    if (field_) field_->assign(text, length);
    return token({text, length});
  }

  bool String(const char* text, rapidjson::SizeType length, bool) {
    if (field_) field_->assign(text, length);
    if (copy_) append_json_string(*copy_, {text, length});
    return end_value();
  }

  bool Key(const char* text, rapidjson::SizeType length, bool) {
    const std::string_view key(text, length);
    if (copy_) {
      append_json_key(*copy_, key);
    } else if (depth_ == 1) {
      top_level_key(key);
    } else if (in_events() && depth_ == events_depth_ + 1) {
      in_arguments_ = key == "args";
      aim_at(key, kEventFields);
    } else if (in_events() && depth_ == events_depth_ + 2 && in_arguments_) {
      argument_key(key);
    }
    return true;
  }

  bool StartObject() { return open("{"); }
  bool EndObject(rapidjson::SizeType) { return close('}'); }
  bool EndArray(rapidjson::SizeType) { return close(']'); }
  bool StartArray() {
    if (depth_ == 0 || (depth_ == 1 && events_come_next_)) events_depth_ = depth_ + 1;
    return open("[");
  }

  bool saw_events() const { return saw_phase_ || saw_events_key_; }
  void finish() { records_.finish(); }

  [[noreturn]] static void refuse() {
    throw TraceError(
        "this JSON is not a trace: it has neither \"traceEvents\" nor an array of events (with "
        "\"ph\" and \"ts\")");
  }

 private:
  bool in_events() const { return events_depth_ > 0; }

  template <std::size_t kCount>
  void aim_at(std::string_view key, const Field (&fields)[kCount]) {
    for (const Field& field : fields) {
      if (field.key == key) field_ = &(record_.*field.member);
    }
  }

  void top_level_key(std::string_view key) {
    events_come_next_ = key == "traceEvents";
    saw_events_key_ |= events_come_next_;
    if (events_come_next_ || events_.metadata.size() == kMostMetadataKeys) return;
    metadata_key_ = key;
    metadata_value_.clear();
    start_copy(metadata_value_);
  }

  void argument_key(std::string_view key) {
    aim_at(key, kArgumentFields);
    for (const auto& [written, name] : kDetails) {
      if (written != key) continue;
      append_json_key(record_.details, name);
      start_copy(record_.details);
    }
  }

  void start_copy(std::string& json) {
    copy_ = &json;
    copy_depth_ = depth_;
  }

  bool token(std::string_view text) {
    if (copy_) append_json_token(*copy_, text);
    return end_value();
  }

  bool open(std::string_view bracket) {
    check_nesting(++depth_);
    field_ = nullptr;
    if (copy_) append_json_token(*copy_, bracket);
    return true;
  }

  bool close(char bracket) {
    if (copy_) *copy_ += bracket;
    if (depth_-- == events_depth_) events_depth_ = 0;
    return end_value();
  }

  bool end_value() {
    field_ = nullptr;
    if (copy_ == &metadata_value_) {
      if (metadata_value_.size() > kLargestMetadataValue) {
        copy_ = nullptr;
      } else if (depth_ == copy_depth_) {
        events_.metadata.emplace_back(metadata_key_, metadata_value_);
      }
    }
    if (depth_ == copy_depth_) copy_ = nullptr;
    if (in_events() && depth_ == events_depth_) end_entry();
    return true;
  }

  void end_entry() {
    saw_phase_ |= record_.phase.size() == 1 && is_letter(record_.phase[0]);
    if (!saw_events() && ++entries_ == kEntriesBeforeRefusal) refuse();
    records_.add(record_);
    record_.clear();
    in_arguments_ = false;
  }

  Events& events_;
  RecordReader records_;
  Record record_;
  std::string metadata_key_;
  std::string metadata_value_;
  std::string* field_ = nullptr;  // Takes the next value, if that is a string or a number.
  std::string* copy_ = nullptr;   // Takes the next value as JSON, whatever it is.
  int copy_depth_ = 0;
  int depth_ = 0;
  int events_depth_ = 0;  // Inside the array of events, its depth; elsewhere 0.
  std::size_t entries_ = 0;
  bool events_come_next_ = false;
  bool in_arguments_ = false;
  bool saw_events_key_ = false;
  bool saw_phase_ = false;
};

}  // namespace

bool read_chrome_json(Input& text, Events& events) {
  Handler handler(events);
  Input json(
      [&handler, mended = mended_json(text), bytes = std::size_t{0}](std::string& out) mutable {
        bytes += kChunkBytes;
        if (bytes > kBytesBeforeRefusal && !handler.saw_events()) Handler::refuse();
        return mended(out);
      });
  Stream stream(json);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kJsonFlags>(stream, handler);
  if (!stream.only_padding_remains()) {
    if (result.IsError()) {
      if (!handler.saw_events()) {
        throw TraceError("not a trace, nor valid JSON " + place_and_cause(result, ""));
      }
      const std::string after = ", after " + std::to_string(events.size()) + " events";
      throw TraceError("the JSON is damaged " + place_and_cause(result, after));
    }
    events.warnings.emplace_back("the text after the end of the JSON was left out");
  }
  if (!result.IsError() && !handler.saw_events()) Handler::refuse();
  handler.finish();
  return !result.IsError();
}

}  // namespace cliffless::trace
