#pragma once

// The passes of a schedule, on tensors that have been checked.

#include "cpu/rnn/schedule.h"

namespace cliffless::rnn {

Index forward_bytes(const Schedule& schedule, bool saves);
Index backward_bytes(const Schedule& schedule);

// Without `saved`, this is inference.
void run_forward(const Schedule& schedule, const RnnInputs& inputs,
                 const RnnOutputs<float>& outputs, float* saved, const Resources& resources);

struct BackwardCall {
  const RnnInputs& inputs;
  const float* saved;
  const RnnOutputs<const float>& grad_outputs;
  const RnnGradients& gradients;
};

void run_backward(const Schedule& schedule, const BackwardCall& call, const Resources& resources);

}  // namespace cliffless::rnn
