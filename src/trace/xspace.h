#pragma once

#include <string_view>

#include "trace/events.h"
#include "trace/input.h"

namespace cliffless::trace {

// An `*.xplane.pb` of TensorFlow 2, JAX or PyTorch/XLA.
bool is_xspace(std::string_view head);

// Returns false if the file ends early.
bool read_xspace(Input& bytes, Events& events);

}  // namespace cliffless::trace
