#pragma once

#include <cstdint>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// A call starts at a multiple of this, so that its counters do not carry into their upper half.
inline constexpr Index kDropoutBlock = 1024;

// out[i] = in[i] * (u(first + i) < threshold ? 0 : scale), for i in [0, count).
// The binary digits of u(e), from the highest down, are bit e % 32 of the successive words of
//   Philox4x32-10(counter = {low and high half of e / 32, n, 0}, key = seed), for n = 0, 1, …
// Digits are drawn only until the comparison is settled: one if the threshold is a half, and about
// ten at worst.
struct Dropout {
  const float* in = nullptr;
  float* out = nullptr;
  Index first = 0;
  Index count = 0;
  std::uint64_t seed = 0;
  std::uint64_t threshold = 0;
  float scale = 1;
  bool stream = false;  // `out` is aligned to a cache line, and bypasses the cache.
};

struct DropoutKernels {
  void (*drop)(const Dropout&) = nullptr;
};

}  // namespace cliffless::kernels
