#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

// Adds the submodule `jax`, with our handler of XLA's custom calls.
void bind_jax(nanobind::module_& module);

}  // namespace cliffless::binding
