#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

void bind_cuda(nanobind::module_& module);

}  // namespace cliffless::binding
