#include "trace/json_text.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "trace/error.h"

namespace cliffless::trace {
namespace {

// Covers an escaped surrogate pair, "-Infinity", and the indentation after a string.
constexpr std::size_t kLookahead = 64;
// The parser holds a whole string or number in memory. The longest are call stacks, under 1 MiB.
constexpr std::size_t kLongestValueMiB = 64;

constexpr bool needs_escape(char c) {
  return c == '"' || c == '\\' || static_cast<unsigned char>(c) < 0x20;
}
constexpr bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

using ByteSet = std::array<bool, 256>;

constexpr ByteSet stops(bool in_string) {
  ByteSet set{};
  for (int byte = 0; byte < 128; ++byte) {
    const char c = static_cast<char>(byte);
    set[byte] =
        in_string ? needs_escape(c) : std::string_view("\"-iInN").find(c) != std::string_view::npos;
  }
  return set;
}
constexpr std::array<ByteSet, 2> kStops = {stops(false), stops(true)};

void append_escaped(std::string& json, char c) {
  constexpr std::string_view kHex = "0123456789abcdef";
  json += "\\u00";
  json += kHex[c >> 4];
  json += kHex[c & 15];
}

// The code in a leading \uXXXX, or -1.
int escaped_code(std::string_view text) {
  unsigned code = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return -1;
  const char* end = text.data() + 6;
  return std::from_chars(text.data() + 2, end, code, 16).ptr == end ? static_cast<int>(code) : -1;
}

// The length of a leading valid escape, or 0.
std::size_t escape_length(std::string_view text) {
  constexpr std::string_view kSimple = "\"\\/bfnrt";
  if (text.size() > 1 && kSimple.find(text[1]) != std::string_view::npos) return 2;
  const int code = escaped_code(text);
  if (code < 0xD800 || code > 0xDFFF) return code < 0 ? 0 : 6;
  return code < 0xDC00 && escaped_code(text.substr(6)) >> 10 == 0xDC00 >> 10 ? 12 : 0;
}

std::size_t non_number_length(std::string_view text) {
  const std::size_t sign = text.starts_with('-') ? 1 : 0;
  for (const std::string_view word : {"Infinity", "inf", "NaN", "nan(ind)", "nan"}) {
    if (text.substr(sign).starts_with(word)) return sign + word.size();
  }
  return 0;
}

std::size_t skip_spaces(std::string_view text, std::size_t at) {
  while (at < text.size() && is_space(text[at])) ++at;
  return at;
}

class Mender {
 public:
  explicit Mender(Input& input) : input_(&input) {}

  bool operator()(std::string& out) {
    const std::string_view text = input_->peek(2 * kLookahead);
    const bool last = text.size() < 2 * kLookahead;
    const std::size_t end = std::min(last ? text.size() : text.size() - kLookahead, kChunkBytes);
    std::size_t copied = 0;
    std::size_t at = 0;
    while (at < end) {
      const ByteSet& stop = kStops[in_string_];
      while (at < end && !stop[static_cast<unsigned char>(text[at])]) ++at;
      if (at == end) break;
      const std::string_view rest = text.substr(at, kLookahead);
      const Edit edit = in_string_ ? inside(rest) : outside(rest, offset_ + at);
      at += edit.kept;
      if (!edit.added.empty()) {
        out.append(text, copied, at - copied);
        out += edit.added;
        copied = at += edit.dropped;
      }
    }
    out.append(text, copied, at - copied);
    input_->skip(at);
    offset_ += at;
    if (offset_ - string_start_ > kLongestValueMiB << 20) {
      throw TraceError("a value is longer than the limit of " + std::to_string(kLongestValueMiB) +
                       " MiB");
    }
    return !text.empty();
  }

 private:
  // Keeps some bytes, then puts `added` in the place of the next `dropped`.
  struct Edit {
    std::size_t kept = 0;
    std::size_t dropped = 0;
    std::string_view added;
  };

  Edit outside(std::string_view text, std::size_t offset) {
    if (text[0] == '"') {
      in_string_ = true;
      string_start_ = offset;
    } else if (const std::size_t length = non_number_length(text)) {
      return {0, length, "null"};
    }
    return {1};
  }

  Edit inside(std::string_view text) {
    if (text[0] == '\\') {
      if (const std::size_t length = escape_length(text)) return {length};
    } else if (text[0] == '"') {
      // A quote ends the string only where the grammar can go on after it.
      const std::size_t next = skip_spaces(text, 1);
      const char follower = next < text.size() ? text[next] : '\0';
      if (follower == ':') {
        in_string_ = false;
        const std::size_t value = skip_spaces(text, next + 1);
        return {value, 0, text.substr(value).starts_with(',') ? "null" : ""};
      }
      if (follower == ',' || follower == '}' || follower == ']' || next == text.size()) {
        in_string_ = false;
        return {next};
      }
    }
    escaped_.clear();
    append_escaped(escaped_, text[0]);
    return {0, 1, escaped_};
  }

  Input* input_;
  std::string escaped_;
  std::size_t offset_ = 0;
  std::size_t string_start_ = 0;  // Of the latest string: a number follows its key.
  bool in_string_ = false;
};

}  // namespace

Source mended_json(Input& input) { return Mender(input); }

void append_json_token(std::string& json, std::string_view token) {
  if (!json.empty() && json.back() != '[' && json.back() != '{' && json.back() != ':') json += ',';
  json += token;
}

void append_json_string(std::string& json, std::string_view text) {
  append_json_token(json, "\"");
  for (const char c : text) {
    if (needs_escape(c)) {
      append_escaped(json, c);
    } else {
      json += c;
    }
  }
  json += '"';
}

void append_json_key(std::string& json, std::string_view key) {
  append_json_string(json, key);
  json += ':';
}

void append_json_member(std::string& json, std::string_view key, std::string_view text) {
  append_json_key(json, key);
  append_json_string(json, text);
}

}  // namespace cliffless::trace
