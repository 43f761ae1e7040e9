#pragma once

#include <string>

#include "cliffless/graph_ops.h"

namespace cliffless {

// Extends a tensor at both ends of each axis, with PyTorch's meanings.
struct PadProblem {
  PadMode mode = PadMode::kReflect;
  Dims shape;
  Dims before;  // One for each axis, as is the next.
  Dims after;
  float value = 0;  // Of constant padding, which has no backward pass here.

  // Throws Error unless the problem is valid. The next does so too.
  void validate() const;
  Dims output_shape() const;

  std::string to_string() const;
};

}  // namespace cliffless
