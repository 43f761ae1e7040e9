#pragma once

#include <array>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// The most lanes of any instruction set. Arrays by column have this much room beyond their end.
inline constexpr Index kNormPadding = 16;

// Dense lines of equal length in up to three tensors, and the coefficients that go with them: one
// per line or one per column, as the kernel says. Below, d = in - center.
struct NormBlock {
  const float* in = nullptr;
  const float* grad = nullptr;  // May be null.
  float* out = nullptr;
  Index in_step = 0;
  Index grad_step = 0;
  Index out_step = 0;
  Index lines = 0;
  Index length = 0;

  const float* center = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  const float* grad_scale = nullptr;
  std::array<float*, 3> sums{};
  bool streams = false;  // Whether `out` should pass the caches by.
};

struct NormKernels {
  struct Pair {
    // Overwrites `sums` with Σ d and Σ d², or given `grad` with Σ d, Σ d * grad and Σ grad.
    void (*reduce)(const NormBlock&) = nullptr;
    // out = d * scale + shift, and given `grad`, + grad * grad_scale.
    void (*apply)(const NormBlock&) = nullptr;
  };

  Pair by_line;
  Pair by_column;
};

}  // namespace cliffless::kernels
