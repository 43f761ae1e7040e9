#pragma once

// Each throws Error unless its tensors fit the problem.

#include "cliffless/rnn.h"

namespace cliffless::rnn {

void check_inputs(const RnnProblem& problem, const RnnInputs& inputs);
void check_outputs(const RnnProblem& problem, const RnnOutputs<float>& outputs);
void check_gradients(const RnnProblem& problem, const RnnOutputs<const float>& grad_outputs,
                     const RnnGradients& gradients);

}  // namespace cliffless::rnn
