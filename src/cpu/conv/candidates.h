#pragma once

#include <cstdint>
#include <vector>

#include "cliffless/conv.h"

namespace cliffless {

namespace kernels {
struct Table;
}

// Makes plans. Tests call it to choose the kernels.
struct ConvPlanner {
  // Up to `most` of the plans that the planner weighs, the chosen one first. `table` replaces the
  // kernels of the machine's instruction set.
  static std::vector<ConvPlan> candidates(const ConvProblem& problem, ConvPass pass,
                                          const ConvStrides& strides, const ConvOptions& options,
                                          const kernels::Table* table = nullptr,
                                          std::size_t most = SIZE_MAX);

  // The pieces that threads share out.
  static Index tasks(const ConvPlan& plan);
};

}  // namespace cliffless
