#pragma once

#include <memory>

#include "cpu/cost/model.h"
#include "cpu/runtime/operation.h"
#include "problem/pad.h"

namespace cliffless {

// Takes the input and the output; or backward, the output's gradient and the input's. The strides
// are in the same order.
std::unique_ptr<Operation> plan_pad(const PadProblem& problem, bool is_backward, const Dims& source,
                                    const Dims& result, const cost::Model& model);

}  // namespace cliffless
