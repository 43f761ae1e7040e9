#pragma once

#include <memory>

#include "cliffless/pool.h"
#include "cpu/runtime/operation.h"

namespace cliffless::pool {

// Pooling of a short type, in slabs of planes. It takes the input, the output, and then the indices
// in their full and in their short form.
std::unique_ptr<Operation> plan_short(const PoolProblem& problem, PoolPass pass,
                                      const PoolStrides& strides, NumberType type,
                                      const Machine& machine);

}  // namespace cliffless::pool
