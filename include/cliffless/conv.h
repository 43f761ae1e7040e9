#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cliffless/executor.h"
#include "cliffless/export.h"
#include "cliffless/machine.h"
#include "cliffless/tensor.h"

namespace cliffless {

// Padding by name. kSame and kCausal leave ceil(input / stride) outputs, or in a transposed
// convolution input × stride.
enum class ConvPadding : std::uint8_t {
  kValid,   // None.
  kSame,    // At both ends, with any odd element at the end.
  kCausal,  // No output sees a later input.
};

// One spatial axis. In a transposed convolution the pads crop the output, and `output_padding`
// extends its end.
struct CLIFFLESS_API ConvAxis {
  Index input = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad_begin = 0;
  Index pad_end = 0;
  Index output_padding = 0;

  // With the named pads in the place of its own, and any extension that they need added to
  // `output_padding`. An axis that is invalid whatever its pads comes back as it is.
  ConvAxis padded(ConvPadding padding, bool transposed = false) const;
};

// The geometry of a convolution. It says nothing of device, number type or layout.
struct CLIFFLESS_API ConvProblem {
  Index batch = 1;
  Index in_channels = 1;  // Channels are totals over the groups.
  Index out_channels = 1;
  Index groups = 1;
  std::vector<ConvAxis> axes;  // One to three, outermost first.
  bool transposed = false;

  // Throws Error unless the problem is valid. The shapes and flops() do so too.
  void validate() const;

  Dims input_shape() const;   // batch, in_channels, input...
  Dims output_shape() const;  // batch, out_channels, output...
  // out, in / groups, kernel...; transposed: in, out / groups, kernel...
  Dims weight_shape() const;

  // Of one pass done directly, leaving out taps that fall on padding.
  double flops() const;
  // The usual figure, in which those taps count.
  double nominal_flops() const;

  // One line for logs and bug reports, such as "conv 8×64×56×56 → 128 kernel 3×3 pad 1×1".
  std::string to_string() const;
};

// ConvProblem::nominal_flops(), where only the shapes are known, as in a profile.
CLIFFLESS_API double nominal_conv_flops(const Dims& input, const Dims& weight, const Dims& output,
                                        bool transposed);

// The strides of the three tensors; a gradient takes the place of the tensor it belongs to.
// Those of a tensor that a pass does not touch are ignored.
struct CLIFFLESS_API ConvStrides {
  Dims input;
  Dims weight;
  Dims output;

  static ConvStrides channels_first(const ConvProblem& problem);
  static ConvStrides channels_last(const ConvProblem& problem);
};

enum class ConvPass : std::uint8_t { kForward, kGradInput, kGradWeight, kGradBias };

// "forward", "grad_input", "grad_weight" or "grad_bias".
CLIFFLESS_API std::string_view to_string(ConvPass pass);

enum class ConvAlgorithm : std::uint8_t {
  kAuto,    // The fastest, unless CLIFFLESS_ALGORITHM=direct is set.
  kDirect,  // Never Winograd.
};

struct ConvOptions {
  Machine machine = Machine::current();
  ConvAlgorithm algorithm = ConvAlgorithm::kAuto;
  NumberType type = NumberType::kFloat32;  // Of all the tensors. Plans for float64 are direct.
};

// How to compute one pass of one problem. Making a plan is arithmetic alone. A plan is
// immutable and cheap to copy; several threads may run it at once, each with its own workspace.
class CLIFFLESS_API ConvPlan {
 public:
  ConvPlan(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
           const ConvOptions& options = {});

  const ConvProblem& problem() const;
  ConvPass pass() const;
  const ConvStrides& strides() const;

  std::size_t workspace_bytes() const;
  bool is_direct() const;            // As opposed to Winograd.
  double estimated_seconds() const;  // The planner's estimate, not a measurement.
  std::string describe() const;      // The plan in words.

  // Call the one that matches pass(), on tensors with the planned shapes and strides. The result is
  // overwritten, and must not overlap an operand. A bias without data stands for none.
  void forward(const ConstTensor& input, const ConstTensor& weight, const ConstTensor& bias,
               const Tensor& output, const Resources& resources) const;
  void grad_input(const ConstTensor& grad_output, const ConstTensor& weight,
                  const Tensor& grad_input, const Resources& resources) const;
  void grad_weight(const ConstTensor& input, const ConstTensor& grad_output,
                   const Tensor& grad_weight, const Resources& resources) const;
  void grad_bias(const ConstTensor& grad_output, const Tensor& grad_bias,
                 const Resources& resources) const;

 private:
  struct State;
  friend struct ConvPlanner;
  explicit ConvPlan(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace cliffless
