#pragma once

#include <string_view>

#include "trace/events.h"
#include "trace/input.h"

namespace cliffless::trace {

// What `rocprofv3 --output-format json` writes.
bool is_rocprof(std::string_view head);

// Returns false if the text ends early.
bool read_rocprof(Input& text, Events& events);

}  // namespace cliffless::trace
