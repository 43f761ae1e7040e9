#pragma once

#include <memory>

#include "base/hidden.h"
#include "cliffless/conv.h"
#include "cpu/conv/schedule.h"

namespace cliffless {

struct CLIFFLESS_HIDDEN ConvPlan::State {
  ConvProblem problem;
  ConvPass pass = ConvPass::kForward;
  ConvStrides strides;
  Dims input_shape;
  Dims weight_shape;
  Dims output_shape;

  conv::Job job;
  int workers = 1;
  conv::Candidate chosen;    // Without a schedule if the batch is empty.
  conv::Candidate fallback;  // For the data that the chosen one refuses.
  std::size_t workspace_bytes = 0;

  std::string describe() const;

  // Runs the schedule on operands that have been checked.
  void run(conv::Operands operands, Index bias_step, const Resources& resources) const;
};

}  // namespace cliffless
