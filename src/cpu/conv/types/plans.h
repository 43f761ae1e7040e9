#pragma once

#include <memory>

#include "cliffless/conv.h"
#include "cpu/conv/schedule.h"
#include "cpu/runtime/operation.h"

namespace cliffless::conv {

// Both take the input, the weight, a dense bias and the output, or their gradients.

std::unique_ptr<Operation> plan_short(const ConvProblem& problem, ConvPass pass,
                                      const ConvStrides& strides, const ConvOptions& options);

std::unique_ptr<Operation> plan_float64(const Job& job, ConvPass pass, bool transposed);

}  // namespace cliffless::conv
