#pragma once

// What the nodes of a Graph can do. Tensors have at most five axes, in PyTorch's order, and the
// operations have PyTorch's meanings. Operands in brackets may be absent. An empty list of strides,
// dilations or pads stands for the usual ones.

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "cliffless/conv.h"
#include "cliffless/pool.h"
#include "cliffless/rnn.h"
#include "cliffless/tensor.h"

namespace cliffless {

enum class Activation : std::uint8_t {
  kClamp,        // Between alpha and beta, which may be infinite. ReLU is one.
  kLeakyRelu,    // With the slope alpha.
  kElu,          // Scaled by alpha below zero.
  kHardSigmoid,  // alpha × x + beta, between 0 and 1.
  kHardSwish,
  kSilu,
  kMish,
  kGelu,
  kGeluTanh,
  kSigmoid,
  kTanh,
  kErf,
  kSqrt,
};

enum class Arithmetic : std::uint8_t { kAdd, kSubtract, kMultiply, kDivide, kPrelu };
enum class PadMode : std::uint8_t { kConstant, kReflect, kReplicate, kCircular };
enum class Interpolation : std::uint8_t { kNearest, kLinear, kCubic };

namespace op {

struct Input {};

// The values must stay as they are while a runner has them. `owner` can keep them alive.
struct Constant {
  ConstTensor tensor;
  std::shared_ptr<const void> owner;
};

// input, weight, [bias]
struct Conv {
  Dims stride;
  Dims dilation;
  Dims pad_begin;
  Dims pad_end;
  Index groups = 1;
  bool transposed = false;
  Dims output_padding;
  std::optional<ConvPadding> padding;  // Takes the place of the pads.
};

// input, weight (outputs × inputs), [bias]
struct Linear {};

// input
struct Activate {
  Activation function = Activation::kClamp;
  float alpha = 0;
  float beta = 0;
};

// left, right. They are broadcast against each other.
struct Combine {
  Arithmetic function = Arithmetic::kAdd;
};

// input, [weight], [bias], mean, variance
struct BatchNorm {
  double epsilon = 1e-5;
};

// input, [weight], [bias]
struct GroupNorm {
  Index groups = 0;  // 0 makes it an instance norm.
  double epsilon = 1e-5;
};

// input, [weight], [bias]
struct LayerNorm {
  Index axes = 1;  // It normalises over this many, at the end.
  double epsilon = 1e-5;
};

// direction, length. The norm runs over all axes but one.
struct WeightNorm {
  Index axis = 0;
};

// input
struct Pool {
  PoolKind kind = PoolKind::kMax;
  Dims kernel;
  Dims stride;
  Dims dilation;
  Dims pad;
  bool ceil_mode = false;
  bool count_include_pad = true;
  Dims adaptive_output;  // Takes the place of all the above but the kind.
};

// input
struct Mean {
  Dims axes;  // One to three. Here and below, a negative axis counts from the end.
  bool keeps_axes = false;
};

// input
struct Resample {
  Interpolation method = Interpolation::kNearest;
  Dims size;  // Of the spatial axes. Either this or the next is empty.
  std::vector<double> scales;
  bool aligns_corners = false;
};

// input
struct Pad {
  PadMode mode = PadMode::kConstant;
  Dims before;  // For the last axes.
  Dims after;
  float value = 0;
};

// input
struct Permute {
  Dims order;
};

// input
struct Reshape {
  static constexpr Index kRest = -1;
  static constexpr Index size_of_axis(Index axis) { return -2 - axis; }  // Of the input.

  Dims shape;
};

// input. As Python's input[begin:end:step], with a positive step.
struct Slice {
  Index axis = 0;
  Index begin = 0;
  Index end = INT64_MAX;
  Index step = 1;
};

// The parts.
struct Concat {
  Index axis = 0;
};

// sequence (steps × batch × features), [hidden], [cell], and then for each direction the input
// weight, the recurrent weight, [input bias] and [recurrent bias]. It makes the output sequence.
struct Rnn {
  RnnCell cell = RnnCell::kLstm;
  RnnDirection direction = RnnDirection::kForward;
  bool update_gate_first = false;
};

// The value of an Rnn.
struct FinalState {
  bool is_cell = false;
};

}  // namespace op

using GraphOp = std::variant<op::Input, op::Constant, op::Conv, op::Linear, op::Activate,
                             op::Combine, op::BatchNorm, op::GroupNorm, op::LayerNorm,
                             op::WeightNorm, op::Pool, op::Mean, op::Resample, op::Pad, op::Permute,
                             op::Reshape, op::Slice, op::Concat, op::Rnn, op::FinalState>;

}  // namespace cliffless
