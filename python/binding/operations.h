#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

// Activations, padding, resampling and layer norm.
void bind_operations(nanobind::module_& module);

}  // namespace cliffless::binding
