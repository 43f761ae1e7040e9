#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

void bind_graph(nanobind::module_& module);

}  // namespace cliffless::binding
