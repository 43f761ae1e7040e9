#pragma once

#include <memory>

#include "base/hidden.h"
#include "cliffless/conv.h"
#include "cpu/conv/schedule.h"
#include "cpu/runtime/operation.h"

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

  NumberType type = NumberType::kFloat32;
  std::shared_ptr<const Operation> other_type;  // Takes the place of the schedules.

  std::string describe() const;

  // Runs the schedule on operands that have been checked.
  void run(conv::Operands operands, Index bias_step, const Resources& resources) const;
  // On the input, the weight, the bias and the output, or their gradients.
  void run_other_type(const std::array<const float*, 4>& tensors, Index bias_step,
                      const Resources& resources) const;
};

}  // namespace cliffless
