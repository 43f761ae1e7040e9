#pragma once

#include <string>
#include <string_view>

#include "trace/input.h"

namespace cliffless::trace {

// Profilers print their JSON by hand. This mends what they get wrong, and leaves valid JSON alone:
// control bytes, quotes and backslashes left unescaped in a string (Windows paths), half a
// surrogate pair, `inf` or `nan` for a number, and a key with no value.
Source mended_json(Input& input);

// These write compact JSON, adding the comma that is due.
void append_json_token(std::string& json, std::string_view token);
void append_json_string(std::string& json, std::string_view text);
void append_json_key(std::string& json, std::string_view key);
void append_json_member(std::string& json, std::string_view key, std::string_view text);

}  // namespace cliffless::trace
