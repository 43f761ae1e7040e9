#pragma once

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// How a kernel ends its sums; simd/finish_tile.h carries it out. The default stores them as they
// are.
struct Epilogue {
  bool accumulate = false;      // Adds what the output holds.
  const float* bias = nullptr;  // Dense, a value for each output channel.
  bool clamps = false;          // Last of all, to these bounds. A NaN passes.
  float low = 0;
  float high = 0;

  void clamp_to(float least, float most) {
    clamps = true;
    low = least;
    high = most;
  }

  // For the output channels from `first` on.
  Epilogue from(Index first) const {
    Epilogue rest = *this;
    if (bias != nullptr) rest.bias += first;
    return rest;
  }

  // For one of the consecutive parts of a sum. Only the last does more than add up.
  Epilogue for_part(Index part, Index parts) const {
    Epilogue own = part + 1 == parts ? *this : Epilogue{};
    own.accumulate = accumulate || part > 0;
    return own;
  }
};

}  // namespace cliffless::kernels
