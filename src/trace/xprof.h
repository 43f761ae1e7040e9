#pragma once

// The conventions of the profiler of TensorFlow 2, JAX and PyTorch/XLA, in an XSpace and in the
// JSON that it exports. A *plane* is the host or a device, and has *lines* of events.

#include <map>
#include <string>
#include <string_view>

#include "trace/events.h"

namespace cliffless::trace {

bool is_plane(std::string_view name);
bool is_device_plane(std::string_view name);

// Whether a device's line only says again what its work does.
bool repeats_work(std::string_view line);

// PyTorch's name for the mark of a step.
std::string step_name(std::string_view number);

// A kernel, a copy or a memset.
Category kind_of_work(std::string_view name);

// Gives events their categories, where each track's process is its plane, and its label its line.
// `products` has the devices' names, by plane.
void classify_planes(Events& events, const std::map<std::string, std::string>& products);

}  // namespace cliffless::trace
