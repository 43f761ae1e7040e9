#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "cliffless/graph_ops.h"

namespace cliffless {

// The inputs that make one output, in rising order. Near an end some are the same.
struct ResampleTaps {
  int count = 1;
  std::array<Index, 4> inputs{};
  std::array<float, 4> weights{1};
};

// One axis. Positions are worked out in float32, step for step as PyTorch does.
struct ResampleAxis {
  Interpolation method = Interpolation::kNearest;
  bool aligns_corners = false;
  Index input = 1;
  Index output = 1;
  float step = 1;  // From one output to the next, in inputs.

  bool is_identity() const { return input == output && step == 1; }
  ResampleTaps taps(Index at) const;

  // Of all that these outputs read, and of all that read these inputs.
  Range inputs_of(Range outputs) const;
  Range outputs_of(Range inputs) const;
};

// Resizes the spatial axes of a tensor, with the meanings of PyTorch's `interpolate`.
struct ResampleProblem {
  Interpolation method = Interpolation::kNearest;
  Dims shape;                  // Batch, channels and one to three spatial axes.
  Dims size;                   // Of the output's spatial axes.
  std::vector<double> scales;  // For each of those, or 0 for the ratio of the sizes.
  bool aligns_corners = false;
  NumberType type = NumberType::kFloat32;

  // Throws Error unless the problem is valid. The next two do so too.
  void validate() const;
  Dims output_shape() const;
  std::vector<ResampleAxis> axes() const;  // One for each of the shape's.

  std::string to_string() const;
};

}  // namespace cliffless
