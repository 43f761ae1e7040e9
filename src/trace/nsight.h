#pragma once

#include <string_view>

#include "trace/events.h"
#include "trace/input.h"

namespace cliffless::trace {

// What `nsys export --type sqlite` writes.
bool is_sqlite(std::string_view head);

// Returns false if the file ends early.
bool read_nsight(Input& bytes, Events& events);

}  // namespace cliffless::trace
