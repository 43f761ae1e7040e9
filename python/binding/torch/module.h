#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

void bind_torch(nanobind::module_& module);

}  // namespace cliffless::binding
