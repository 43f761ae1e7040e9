#pragma once

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <string>

#include "trace/error.h"
#include "trace/input.h"

namespace cliffless::trace {

inline constexpr unsigned kJsonFlags = rapidjson::kParseNumbersAsStringsFlag |
                                       rapidjson::kParseTrailingCommasFlag |
                                       rapidjson::kParseStopWhenDoneFlag;

// The parser recurses. Real traces nest 7 deep.
inline void check_nesting(std::ptrdiff_t depth) {
  constexpr int kDeepest = 64;
  if (depth <= kDeepest) return;
  throw TraceError("the JSON is nested deeper than the limit of " + std::to_string(kDeepest) +
                   " levels");
}

// Such as "near byte 7: Invalid value".
inline std::string place_and_cause(const rapidjson::ParseResult& result, const std::string& aside) {
  std::string cause = rapidjson::GetParseError_En(result.Code());
  cause.pop_back();  // Its full stop.
  return "near byte " + std::to_string(result.Offset()) + aside + ": " + cause;
}

inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// RapidJSON's input stream, which shows the end as a zero byte.
class Stream {
 public:
  using Ch = char;

  explicit Stream(Input& input) : input_(input) { refill(); }

  char Peek() const { return *next_; }
  char Take() {
    const char byte = *next_;
    if (++next_ == end_) refill();
    return byte;
  }
  std::size_t Tell() const { return offset_ + (ended() ? 0 : next_ - window_.data()); }
  // Needed to compile, but called only when parsing in place.
  char* PutBegin() { return nullptr; }
  void Put(char) {}
  std::size_t PutEnd(char*) { return 0; }

  bool ended() const { return window_.empty(); }

  // A cut can fall inside "-inf", and a crash can leave zero bytes at the end of a file.
  bool only_padding_remains() {
    while (is_letter(Peek())) Take();
    while (!ended() && static_cast<unsigned char>(Peek()) <= ' ') Take();
    return ended();
  }

 private:
  void refill() {
    input_.skip(window_.size());
    offset_ += window_.size();
    window_ = input_.peek();
    next_ = ended() ? "" : window_.data();
    end_ = next_ + (ended() ? 1 : window_.size());
  }

  Input& input_;
  std::string_view window_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  std::size_t offset_ = 0;
};

}  // namespace cliffless::trace
