#pragma once

// The public plans as operations. Each takes tensors with the layouts of the given places.

#include <memory>
#include <span>

#include "cliffless/norm.h"
#include "cliffless/pool.h"
#include "cliffless/rnn.h"
#include "cpu/runtime/operation.h"
#include "graph/place.h"
#include "problem/map.h"

namespace cliffless::graph {

using Places = std::span<const Place>;

// The input and the output.
std::unique_ptr<Operation> plan_pool_step(const PoolProblem& problem, Places places,
                                          const Machine& machine);

// The input, weight, bias and output.
std::unique_ptr<Operation> plan_norm_step(const NormProblem& problem,
                                          const std::optional<MapStep>& activation, Places places,
                                          const Machine& machine);

// The output and its two final states, and then the operands of op::Rnn.
std::unique_ptr<Operation> plan_rnn_step(const RnnProblem& problem, Places places,
                                         const Machine& machine);

}  // namespace cliffless::graph
