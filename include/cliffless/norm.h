#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "cliffless/executor.h"
#include "cliffless/export.h"
#include "cliffless/machine.h"
#include "cliffless/tensor.h"

namespace cliffless {

// Where the mean and the variance come from.
enum class NormKind : std::uint8_t {
  kBatch,    // Each channel, over the batch: batch norm in training.
  kRunning,  // The running statistics: batch norm in evaluation.
  kGroup,    // Each group of channels in each sample. Instance norm has a group per channel.
};

enum class NormPass : std::uint8_t { kForward, kBackward };

// output = (input - mean) / sqrt(variance + epsilon) * weight + bias, with a weight and a bias per
// channel. It says nothing of device, number type or layout.
struct CLIFFLESS_API NormProblem {
  NormKind kind = NormKind::kBatch;
  Dims shape;        // Batch, channels and up to three spatial axes.
  Index groups = 1;  // Of kGroup alone.
  double epsilon = 1e-5;

  // Throws Error unless the problem is valid. The next two do so too.
  void validate() const;

  // How many means there are: one per channel, or for kGroup one per sample and group.
  Index statistics() const;

  double flops(NormPass pass) const;

  // One line for logs and bug reports, such as "group_norm 8×64×56×56 groups 32".
  std::string to_string() const;
};

struct NormStrides {
  Dims input;
  Dims output;      // In the backward pass, of grad_output.
  Dims grad_input;  // Ignored in the forward pass.
};

// In both passes, the tensors without the problem's shape are vectors at any stride, and one
// without data stands for none. What is written must not overlap anything else.
struct NormForward {
  ConstTensor input;
  ConstTensor weight;  // Optional.
  ConstTensor bias;    // Optional.
  Tensor output;

  // Written for the backward pass, if given. kRunning ignores them.
  Tensor mean;
  Tensor inverse_deviation;  // 1 / sqrt(variance + epsilon).

  // kRunning reads these. kBatch moves them, if given, by `momentum` of the way to the batch's mean
  // and unbiased variance. kGroup ignores them.
  Tensor running_mean;
  Tensor running_variance;
  double momentum = 0.1;
};

struct NormBackward {
  ConstTensor grad_output;
  ConstTensor input;
  ConstTensor weight;  // Optional.

  // From the forward pass. kRunning takes the second pair instead.
  ConstTensor mean;
  ConstTensor inverse_deviation;
  ConstTensor running_mean;
  ConstTensor running_variance;

  // Each is computed only if given.
  Tensor grad_input;
  Tensor grad_weight;
  Tensor grad_bias;
};

// How to compute one pass of one problem. Making a plan is arithmetic alone. A plan is
// immutable and cheap to copy; several threads may run it at once, each with its own workspace.
class CLIFFLESS_API NormPlan {
 public:
  NormPlan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
           const Machine& machine = Machine::current());

  // For tensors of a short type. Each vector may be short or float32 in any plan.
  NormPlan(const NormProblem& problem, NormPass pass, const NormStrides& strides, NumberType type,
           const Machine& machine = Machine::current());

  std::size_t workspace_bytes() const;
  std::string describe() const;  // The plan in words.

  // Call the one that was planned, on tensors with the planned shapes and strides.
  void forward(const NormForward& tensors, const Resources& resources) const;
  void backward(const NormBackward& tensors, const Resources& resources) const;

 private:
  struct State;
  friend struct NormPlanner;
  explicit NormPlan(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace cliffless
