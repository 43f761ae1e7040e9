#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "cliffless/executor.h"
#include "cliffless/export.h"
#include "cliffless/machine.h"
#include "cliffless/tensor.h"

namespace cliffless {

enum class RnnCell : std::uint8_t {
  kLstm,            // Gates i, f, g, o.
  kGru,             // Gates r, z, n, with n = tanh(W x + b + r * (U h + b')), as in PyTorch.
  kGruResetBefore,  // The same with n = tanh(W x + b + U (r * h) + b').
  kTanh,
  kRelu,
};

// What an LSTM or a GRU may have in the place of its sigmoids or its tanh.
enum class RnnActivation : std::uint8_t {
  kSigmoid,
  kTanh,
  kRelu,
  kHardSigmoid,  // x / 6 + 1 / 2, between 0 and 1.
  kLinear,
};

// A reverse direction writes each output at the step of its input.
enum class RnnDirection : std::uint8_t { kForward, kReverse, kBoth };

// A masked step keeps the state. Its output is zero, or the direction's latest one (zero at first).
enum class RnnMaskedOutput : std::uint8_t { kZero, kRepeat };

// A stack of recurrent layers. It says nothing of device, number type or layout.
struct CLIFFLESS_API RnnProblem {
  RnnCell cell = RnnCell::kLstm;
  Index steps = 1;
  Index batch = 1;
  Index input_size = 1;
  Index hidden = 1;
  Index projection = 0;  // If set, an LSTM's output and hidden state are projected to this size.
  Index layers = 1;
  RnnDirection direction = RnnDirection::kForward;
  RnnMaskedOutput masked_output = RnnMaskedOutput::kZero;
  bool update_gate_first = false;  // A GRU's gates are z, r, n, as in Keras and ONNX.

  // If set, sequences are packed: this many rows, step after step, as RnnInputs::batch_sizes says.
  Index packed_rows = 0;

  RnnActivation gate_activation = RnnActivation::kSigmoid;
  RnnActivation activation = RnnActivation::kTanh;  // Of the candidate, and an LSTM's output.

  // Throws Error unless the problem is valid.
  void validate() const;

  Index gates() const;
  Index directions() const { return direction == RnnDirection::kBoth ? 2 : 1; }
  Index state_size() const { return projection > 0 ? projection : hidden; }
  Index output_size() const { return directions() * state_size(); }
  Index input_size_of(Index layer) const { return layer == 0 ? input_size : output_size(); }

  // steps × batch × features, or packed_rows × features.
  Dims sequence_shape(Index features) const;

  // Of the products of a forward pass without masks.
  double flops() const;

  // One line for logs and bug reports, such as "lstm 100×32×128 → 64 bidirectional".
  std::string to_string() const;
};

// In all that follows, a tensor without data is absent, and a span holds one entry for each
// direction of each layer (layer 0 forward, layer 0 reverse, layer 1 forward...) unless it says
// otherwise. Strides are free, except that the last axis of a sequence, a state or a dropout mask
// is dense, and so is one axis of a weight matrix's gradient.

template <class T>
struct RnnWeights {
  TensorView<T> input;           // gates * hidden × the layer's input size
  TensorView<T> recurrent;       // gates * hidden × state size
  TensorView<T> input_bias;      // gates * hidden; optional
  TensorView<T> recurrent_bias;  // gates * hidden; optional
  TensorView<T> projection;      // projection × hidden, if the problem has one
};

// Optional factors on what enters the two products, fixed over time and already scaled. The first
// axis has one entry, which all gates share, or one for each gate in the order of the weights.
struct RnnDropout {
  ConstTensor input;      // 1 or gates × batch × the layer's input size
  ConstTensor recurrent;  // 1 or gates × batch × state size
};

template <class T>
struct RnnStates {
  TensorView<T> hidden;  // layers * directions × batch × state size
  TensorView<T> cell;    // layers * directions × batch × hidden; LSTM only
};

struct RnnInputs {
  ConstTensor sequence;  // sequence_shape(input_size)
  std::span<const RnnWeights<const float>> weights;
  RnnStates<const float> initial;  // Absent states are zeros.

  // Which steps of which samples count. The input of any other is never read. A packed problem
  // takes `batch_sizes` alone; any other may have `lengths`, `mask` or both.
  std::span<const Index> batch_sizes;   // For each step, never growing; the first is the batch.
  std::span<const Index> lengths;       // For each sample, from 0 to `steps`.
  TensorView<const std::uint8_t> mask;  // steps × batch, with any strides; zero masks a step.

  std::span<const RnnDropout> dropout;  // May be empty.
  // Factors on the output of each layer but the last, sequence_shape(output_size()). May be empty.
  std::span<const ConstTensor> layer_dropout;
};

// The results of a forward pass, or their gradients. Any may be absent; an absent gradient is zero.
template <class T>
struct RnnOutputs {
  TensorView<T> sequence;  // sequence_shape(output_size())
  RnnStates<T> final;
};

// Only those that are present are computed. They are overwritten.
struct RnnGradients {
  Tensor sequence;
  std::span<const RnnWeights<float>> weights;  // May be empty.
  RnnStates<float> initial;
};

enum class RnnPass : std::uint8_t {
  kInference,  // A forward pass that saves nothing.
  kForward,
  kBackward,
};

// How to compute a problem in float32. Any tensor may be of a short type, and is then converted as
// a whole, in memory that the call allocates. Making a plan is arithmetic alone. A plan is
// immutable and cheap to copy; several threads may run it at once, each with its own workspace.
// Results must not overlap operands.
class CLIFFLESS_API RnnPlan {
 public:
  explicit RnnPlan(const RnnProblem& problem, const Machine& machine = Machine::current());

  const RnnProblem& problem() const;
  std::size_t workspace_bytes(RnnPass pass) const;
  double estimated_seconds(RnnPass pass) const;  // The planner's estimate, not a measurement.
  std::string describe() const;                  // The plan in words.

  // The size of what forward() leaves for backward(). Its layout is private, depends on the problem
  // alone, and is fastest at an address that is a multiple of 64.
  std::size_t saved_floats() const;

  void infer(const RnnInputs& inputs, const RnnOutputs<float>& outputs,
             const Resources& resources) const;
  void forward(const RnnInputs& inputs, const RnnOutputs<float>& outputs, std::span<float> saved,
               const Resources& resources) const;

  // Takes the inputs that forward() took. It leaves `saved` as it is, and so can be called again.
  void backward(const RnnInputs& inputs, std::span<const float> saved,
                const RnnOutputs<const float>& grad_outputs, const RnnGradients& gradients,
                const Resources& resources) const;

 private:
  struct State;
  friend struct RnnPlanner;
  explicit RnnPlan(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace cliffless
