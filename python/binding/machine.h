#pragma once

#include "cliffless/executor.h"
#include "cliffless/machine.h"

namespace cliffless::binding {

// This machine, with the threads of `executor` if there is one.
inline Machine machine_for(const Executor* executor) {
  Machine machine = Machine::current();
  if (executor != nullptr) machine.threads = executor->threads();
  return machine;
}

}  // namespace cliffless::binding
