#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cliffless/executor.h"
#include "cliffless/export.h"
#include "cliffless/machine.h"
#include "cliffless/tensor.h"

namespace cliffless {

enum class PoolKind : std::uint8_t { kMax, kAverage };

enum class PoolPass : std::uint8_t { kForward, kGradInput };

// One spatial axis.
struct PoolAxis {
  Index input = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;  // For max pooling only.
  Index pad = 0;       // At each end; at most half the kernel.
  // If not 0, the four above are ignored, and this many windows share the input evenly.
  Index adaptive_output = 0;
};

// The geometry of a pooling layer, with PyTorch's meanings.
struct CLIFFLESS_API PoolProblem {
  PoolKind kind = PoolKind::kMax;
  Index batch = 1;
  Index channels = 1;
  std::vector<PoolAxis> axes;  // One to three, outermost first.
  bool ceil_mode = false;
  bool count_include_pad = true;
  Index divisor_override = 0;  // 0 stands for none.

  // Throws Error unless the problem is valid. The next four do so too.
  void validate() const;

  Dims input_shape() const;   // batch, channels, input...
  Dims output_shape() const;  // batch, channels, output...

  // A comparison counts as one. Adaptive windows vary, and count at about their usual size.
  double flops(PoolPass pass) const;

  // Whether the low 16 bits of an index tell the elements of a window apart.
  bool allows_short_indices() const;

  // One line for logs and bug reports, such as "max_pool 8×64×56×56 kernel 3×3 stride 2×2".
  std::string to_string() const;
};

// A gradient takes the place of the tensor it belongs to.
struct PoolStrides {
  Dims input;
  Dims output;
  Dims indices;  // Empty if there are none.
};

// How to compute one pass of one problem. Making a plan is arithmetic alone. A plan is
// immutable and cheap to copy; several threads may run it at once, each with its own workspace.
class CLIFFLESS_API PoolPlan {
 public:
  PoolPlan(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
           const Machine& machine = Machine::current());

  // For tensors of a short type.
  PoolPlan(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides, NumberType type,
           const Machine& machine = Machine::current());

  std::size_t workspace_bytes() const;
  std::string describe() const;  // The plan in words.

  // Call one that matches the pass, on tensors with the planned shapes and strides. The result is
  // overwritten, and must not overlap an operand.
  //
  // Indices have the output's shape, and give the row-major position of each maximum within its
  // channel of its image. The last NaN of a window wins, or else the first of its largest values.
  // Short indices keep only the low bits, and so move less memory. The gradient of max pooling
  // needs the indices that the forward pass wrote.
  void forward(const ConstTensor& input, const Tensor& output, const Resources& resources) const;
  void forward(const ConstTensor& input, const Tensor& output, const TensorView<Index>& indices,
               const Resources& resources) const;
  void forward(const ConstTensor& input, const Tensor& output,
               const TensorView<std::uint16_t>& indices, const Resources& resources) const;
  void grad_input(const ConstTensor& grad_output, const Tensor& grad_input,
                  const Resources& resources) const;
  void grad_input(const ConstTensor& grad_output, const TensorView<const Index>& indices,
                  const Tensor& grad_input, const Resources& resources) const;
  void grad_input(const ConstTensor& grad_output, const TensorView<const std::uint16_t>& indices,
                  const Tensor& grad_input, const Resources& resources) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cliffless
