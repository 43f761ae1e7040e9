#pragma once

#include <nanobind/nanobind.h>

namespace cliffless::binding {

// Adds the submodule `termination`. Python runs a signal's handler only between bytecodes of its
// main thread, so with that alone SIGTERM would no longer end a process that waits in C.
void bind_termination(nanobind::module_& module);

}  // namespace cliffless::binding
