#pragma once

#include <cstdint>
#include <string>

#include "cliffless/tensor.h"

namespace cliffless {

enum class PadMode : std::uint8_t { kReflect, kReplicate, kCircular };

// Extends a tensor at both ends of each axis, with PyTorch's meanings.
struct PadProblem {
  PadMode mode = PadMode::kReflect;
  Dims shape;
  Dims before;  // One for each axis, as is the next.
  Dims after;

  // Throws Error unless the problem is valid. The next does so too.
  void validate() const;
  Dims output_shape() const;

  std::string to_string() const;
};

}  // namespace cliffless
