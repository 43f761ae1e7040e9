#pragma once

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// Dense rows, each normalised on its own: out = (in - mean) * inverse_deviation * weight + bias.
struct LayerNormRows {
  const float* in = nullptr;
  const float* grad = nullptr;  // Of the output, going back.
  float* out = nullptr;         // Going back, the input's gradient, which may be null.
  Index in_step = 0;
  Index grad_step = 0;
  Index out_step = 0;
  Index rows = 0;
  Index width = 0;
  const float* weight = nullptr;  // Either may be null.
  const float* bias = nullptr;
  float epsilon = 0;
  float* mean = nullptr;  // These two have a value for each row.
  float* inverse_deviation = nullptr;
  float* weight_sums = nullptr;  // If these are given, the rows' gradients are added to them.
  float* bias_sums = nullptr;
};

struct LayerNormKernels {
  void (*forward)(const LayerNormRows&) = nullptr;
  void (*backward)(const LayerNormRows&) = nullptr;
};

}  // namespace cliffless::kernels
