#pragma once

#include "cliffless/norm.h"
#include "cpu/norm/fusion.h"
#include "cpu/norm/schedule.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"

namespace cliffless::norm {

Index workspace_bytes(const Schedule& schedule, NormPass pass);

// The tensors have been checked.
void forward(const Schedule& schedule, const NormForward& tensors, const Fusion& fusion,
             const Team& team, Arena arena);
void backward(const Schedule& schedule, const NormBackward& tensors, const Fusion& fusion,
              const Team& team, Arena arena);

}  // namespace cliffless::norm
