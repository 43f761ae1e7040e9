#pragma once

#include <array>

#include "base/arithmetic.h"
#include "base/number.h"
#include "cliffless/norm.h"
#include "cpu/kernels/copy.h"

namespace cliffless::norm {

// Some channels at some positions.
struct Patch {
  Range channels;
  Range positions;
};

// Where a patch lies in a staging buffer.
struct StageSteps {
  Index channel = 0;
  Index position = 0;
};

// A tensor seen as samples × channels × positions. The positions are all that a channel's
// statistics run over, so batch norm has one sample, and its batch is among the positions.
struct Operand {
  static constexpr int kMaxAxes = 4;

  Operand() = default;
  Operand(const Dims& shape, const Dims& strides, bool batch_is_position);

  // Positions are `step` apart in runs of this many.
  Index run() const { return counts[0]; }
  Index step() const { return steps[0]; }

  Index offset(Index position) const {
    Index total = 0;
    for (int axis = 0; axis + 1 < axes; position /= counts[axis++]) {
      total += position % counts[axis] * steps[axis];
    }
    return total + position * steps[axes - 1];
  }

  // Copy a patch of one sample to a staging buffer, and back.
  void gather(const kernels::Table& table, const float* sample, const Patch& patch, float* stage,
              StageSteps stage_steps) const;
  void scatter(const kernels::Table& table, const float* stage, StageSteps stage_steps,
               float* sample, const Patch& patch) const;

  float value_at(const kernels::Table& table, const float* tensor, Index offset) const;

  Index sample_step = 0;
  Index channel_step = 0;
  int axes = 1;  // Of the positions: merged where they can be, innermost first.
  std::array<Index, kMaxAxes> counts = {1, 1, 1, 1};
  std::array<Index, kMaxAxes> steps = {1, 0, 0, 0};
  NumberType type = NumberType::kFloat32;
  bool is_staged = false;
};

}  // namespace cliffless::norm
