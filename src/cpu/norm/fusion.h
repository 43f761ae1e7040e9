#pragma once

#include <optional>

#include "problem/map.h"

namespace cliffless::norm {

// What follows a norm in the same sweep: output = activation(norm + residual). All tensors here
// have the result's strides. Anything but a forward activation needs a plan that stages nothing.
struct Fusion {
  // Going back, this is its gradient, and the statistics must be the batch's or the groups'.
  std::optional<MapStep> activation;
  const float* residual = nullptr;

  // Going back. The gradient before the activation goes to `gated`, which may be grad_input. The
  // activation's input is computed again from the bias, unless the output can stand in for it.
  float* gated = nullptr;
  const float* output = nullptr;
  ConstTensor bias;
};

}  // namespace cliffless::norm
