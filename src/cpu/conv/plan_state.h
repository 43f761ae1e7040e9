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
  std::shared_ptr<const conv::Schedule> schedule;  // Null if the batch is empty.
  std::shared_ptr<const conv::Schedule> fallback;  // For the data that `schedule` refuses.
  std::size_t workspace_bytes = 0;

  std::string describe() const;

  // Runs the schedule on operands that have been checked.
  void run(conv::Operands operands, Index bias_step, const Resources& resources) const;
};

}  // namespace cliffless
