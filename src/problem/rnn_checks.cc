#include "problem/rnn_checks.h"

#include <cstdlib>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/text.h"

namespace cliffless::rnn {
namespace {

// What a message calls a tensor. It becomes text only if there is something to say.
struct Name {
  const char* prefix;
  const char* noun;
  Index layer = -1;
  bool is_reverse = false;

  friend std::ostream& operator<<(std::ostream& stream, const Name& name) {
    stream << "rnn: " << name.prefix << name.noun;
    if (name.layer >= 0) stream << " of layer " << name.layer;
    return stream << (name.is_reverse ? " (reverse)" : "");
  }
};

Name name_in(const RnnProblem& problem, const char* prefix, const char* noun, Index pseudo_layer) {
  return {prefix, noun, pseudo_layer / problem.directions(),
          pseudo_layer % problem.directions() == 1};
}

template <class T>
bool is_dense(const TensorView<T>& tensor, std::size_t axis) {
  return tensor.shape[axis] == 1 || tensor.strides[axis] == 1;
}

// Returns whether the tensor is present.
template <class T>
bool check_tensor(const Name& name, const TensorView<T>& tensor, const Dims& shape) {
  if (tensor.data == nullptr) return false;
  if (tensor.shape != shape) fail(name, " is ", tensor.shape, ", but must be ", shape);
  if (tensor.strides.size() != shape.size()) {
    fail(name, " is ", shape, ", but has ", tensor.strides.size(), " strides");
  }
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return false;
  double reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    reach += std::abs(real(tensor.strides[axis])) * real(shape[axis]);
    if (!std::is_const_v<T> && tensor.strides[axis] == 0) {
      fail(name, " is written, so its strides (", tensor.strides, ") must not be zero");
    }
  }
  if (reach > 0x1p60) fail(name, " has strides (", tensor.strides, ") that overflow");
  return true;
}

template <class T>
void check_rows(const Name& name, const TensorView<T>& tensor, const Dims& shape) {
  if (check_tensor(name, tensor, shape) && !is_dense(tensor, shape.size() - 1)) {
    fail(name, " has strides ", tensor.strides, ", but its last axis must be dense");
  }
}

void check_count(const char* noun, std::size_t count, Index expected) {
  if (static_cast<Index>(count) == expected) return;
  fail("rnn: ", noun, " has ", count, " entries, but must have ", expected);
}

template <class T>
void check_states(const RnnProblem& problem, const char* prefix, const RnnStates<T>& states) {
  const Index pseudo_layers = problem.layers * problem.directions();
  check_rows({prefix, " hidden state"}, states.hidden,
             {pseudo_layers, problem.batch, problem.state_size()});
  if (problem.cell != RnnCell::kLstm && states.cell.data != nullptr) {
    fail(Name{prefix, " cell state"}, " was given, but only an LSTM has one");
  }
  check_rows({prefix, " cell state"}, states.cell, {pseudo_layers, problem.batch, problem.hidden});
}

// Weights are read, and their gradients written.
template <class T>
void check_weights(const RnnProblem& problem, std::span<const RnnWeights<T>> all) {
  constexpr bool kIsGradient = !std::is_const_v<T>;
  const char* const prefix = kIsGradient ? "the gradient of the " : "the ";
  check_count("the list of weights", all.size(), problem.layers * problem.directions());
  const Index rows = problem.gates() * problem.hidden;
  for (Index pseudo_layer = 0; pseudo_layer < std::ssize(all); ++pseudo_layer) {
    const RnnWeights<T>& weights = all[pseudo_layer];
    const auto name = [&](const char* noun) {
      return name_in(problem, prefix, noun, pseudo_layer);
    };
    const auto check_matrix = [&](const char* noun, const TensorView<T>& matrix,
                                  const Dims& shape) {
      if (!check_tensor(name(noun), matrix, shape)) {
        if (!kIsGradient) fail(name(noun), " has no data");
      } else if (kIsGradient && !is_dense(matrix, 0) && !is_dense(matrix, 1)) {
        fail(name(noun), " has strides ", matrix.strides, ", but one axis must be dense");
      }
    };
    check_matrix("input weight", weights.input,
                 {rows, problem.input_size_of(pseudo_layer / problem.directions())});
    check_matrix("recurrent weight", weights.recurrent, {rows, problem.state_size()});
    check_tensor(name("input bias"), weights.input_bias, {rows});
    check_tensor(name("recurrent bias"), weights.recurrent_bias, {rows});
    if (problem.projection > 0) {
      check_matrix("projection", weights.projection, {problem.projection, problem.hidden});
    } else if (weights.projection.data != nullptr) {
      fail(name("projection"), " was given, but the problem has none");
    }
  }
}

void check_batch_sizes(const RnnProblem& problem, const RnnInputs& inputs) {
  if (!inputs.lengths.empty() || inputs.mask.data != nullptr) {
    fail("rnn: packed sequences take batch_sizes, and no lengths or mask");
  }
  check_count("batch_sizes", inputs.batch_sizes.size(), problem.steps);
  if (inputs.batch_sizes[0] != problem.batch) {
    fail("rnn: batch_sizes starts with ", inputs.batch_sizes[0], ", but the batch is ",
         problem.batch);
  }
  Index rows = 0;
  Index most = problem.batch;
  for (Index step = 0; step < problem.steps; ++step) {
    const Index size = inputs.batch_sizes[step];
    if (size < 1 || size > most) {
      fail("rnn: batch_sizes has ", size, " at step ", step, ", but must have from 1 to ", most);
    }
    rows += most = size;
  }
  if (rows != problem.packed_rows) {
    fail("rnn: batch_sizes add up to ", rows, ", but there are ", problem.packed_rows, " rows");
  }
}

void check_masks(const RnnProblem& problem, const RnnInputs& inputs) {
  if (!inputs.batch_sizes.empty()) fail("rnn: batch_sizes were given, but packed_rows is 0");
  if (!inputs.lengths.empty()) check_count("lengths", inputs.lengths.size(), problem.batch);
  for (const Index length : inputs.lengths) {
    if (length < 0 || length > problem.steps) {
      fail("rnn: lengths has ", length, ", but each must be from 0 to ", problem.steps);
    }
  }
  check_tensor({"the ", "mask"}, inputs.mask, {problem.steps, problem.batch});
}

void check_dropout(const RnnProblem& problem, const RnnInputs& inputs) {
  if (!inputs.dropout.empty()) {
    check_count("dropout", inputs.dropout.size(), problem.layers * problem.directions());
  }
  for (Index pseudo_layer = 0; pseudo_layer < std::ssize(inputs.dropout); ++pseudo_layer) {
    const auto check = [&](const char* noun, const ConstTensor& factors, Index features) {
      const Index count = factors.shape[0] == 1 ? 1 : problem.gates();
      check_rows(name_in(problem, "the ", noun, pseudo_layer), factors,
                 {count, problem.batch, features});
    };
    check("input dropout mask", inputs.dropout[pseudo_layer].input,
          problem.input_size_of(pseudo_layer / problem.directions()));
    check("recurrent dropout mask", inputs.dropout[pseudo_layer].recurrent, problem.state_size());
  }
  if (!inputs.layer_dropout.empty()) {
    check_count("layer_dropout", inputs.layer_dropout.size(), problem.layers - 1);
  }
  for (Index layer = 0; layer < std::ssize(inputs.layer_dropout); ++layer) {
    check_rows({"the ", "output dropout mask", layer}, inputs.layer_dropout[layer],
               problem.sequence_shape(problem.output_size()));
  }
}

}  // namespace

void check_inputs(const RnnProblem& problem, const RnnInputs& inputs) {
  if (inputs.sequence.data == nullptr && problem.batch > 0) fail("rnn: the input has no data");
  check_rows({"the ", "input"}, inputs.sequence, problem.sequence_shape(problem.input_size));
  check_weights(problem, inputs.weights);
  check_states(problem, "the initial", inputs.initial);
  (problem.packed_rows > 0 ? check_batch_sizes : check_masks)(problem, inputs);
  check_dropout(problem, inputs);
}

void check_outputs(const RnnProblem& problem, const RnnOutputs<float>& outputs) {
  check_rows({"the ", "output"}, outputs.sequence, problem.sequence_shape(problem.output_size()));
  check_states(problem, "the final", outputs.final);
}

void check_gradients(const RnnProblem& problem, const RnnOutputs<const float>& grad_outputs,
                     const RnnGradients& gradients) {
  check_rows({"the gradient of the ", "output"}, grad_outputs.sequence,
             problem.sequence_shape(problem.output_size()));
  check_states(problem, "the gradient of the final", grad_outputs.final);
  check_rows({"the gradient of the ", "input"}, gradients.sequence,
             problem.sequence_shape(problem.input_size));
  if (!gradients.weights.empty()) check_weights(problem, gradients.weights);
  check_states(problem, "the gradient of the initial", gradients.initial);
}

}  // namespace cliffless::rnn
