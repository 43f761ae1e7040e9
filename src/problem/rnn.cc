#include "cliffless/rnn.h"
#include "base/arithmetic.h"
#include "base/text.h"

namespace cliffless {
namespace {

// Far beyond any memory, and small enough that padded buffers of this size, in bytes, fit 64 bits.
constexpr double kMaxElements = 0x1p48;

const char* name_of(RnnCell cell) {
  switch (cell) {
    case RnnCell::kLstm:
      return "lstm";
    case RnnCell::kGru:
    case RnnCell::kGruResetBefore:
      return "gru";
    case RnnCell::kTanh:
      return "rnn_tanh";
    case RnnCell::kRelu:
      return "rnn_relu";
  }
  fail("rnn: ", static_cast<int>(cell), " is no kind of cell");
}

}  // namespace

void RnnProblem::validate() const {
  const char* const name = name_of(cell);
  const auto check_at_least = [&](const char* field, Index value, Index least) {
    if (value < least) fail(name, ": ", field, " is ", value, ", but must be at least ", least);
  };
  check_at_least("steps", steps, 1);
  check_at_least("batch", batch, 0);
  check_at_least("input_size", input_size, 1);
  check_at_least("hidden", hidden, 1);
  check_at_least("projection", projection, 0);
  check_at_least("layers", layers, 1);
  check_at_least("packed_rows", packed_rows, 0);
  if (projection > 0 && cell != RnnCell::kLstm) {
    fail(name, ": projection is ", projection, ", but only an LSTM has one");
  }
  const double widest = real(std::max({input_size, hidden, projection}));
  const double rows = real(steps) * real(std::max<Index>(batch, 1));
  if (real(layers) * widest * std::max(rows, widest) > kMaxElements) {
    fail(name, ": sizes overflow in ", to_string());
  }
  if (gates() == 1 &&
      (gate_activation != RnnActivation::kSigmoid || activation != RnnActivation::kTanh)) {
    fail(name, ": only an LSTM or a GRU has activations to choose");
  }
  if (packed_rows > 0 && (packed_rows < batch + steps - 1 || packed_rows > steps * batch)) {
    fail(name, ": packed_rows is ", packed_rows, ", but ", batch, " sequences of up to ", steps,
         " steps have from ", batch + steps - 1, " to ", steps * batch);
  }
}

Index RnnProblem::gates() const {
  if (cell == RnnCell::kLstm) return 4;
  return cell == RnnCell::kGru || cell == RnnCell::kGruResetBefore ? 3 : 1;
}

Dims RnnProblem::sequence_shape(Index features) const {
  return packed_rows > 0 ? Dims{packed_rows, features} : Dims{steps, batch, features};
}

double RnnProblem::flops() const {
  validate();
  const double rows = packed_rows > 0 ? real(packed_rows) : real(steps) * real(batch);
  const double depths =
      real(input_size) + real(layers - 1) * real(output_size()) + real(layers) * real(state_size());
  const double per_unit = real(gates()) * depths + real(layers) * real(projection);
  return 2 * rows * real(directions()) * real(hidden) * per_unit;
}

std::string RnnProblem::to_string() const {
  std::string line = text(name_of(cell), " ", Dims{steps, batch, input_size}, " → ", hidden);
  if (projection > 0) line += text(" → ", projection);
  if (layers != 1) line += text(" layers=", layers);
  if (direction == RnnDirection::kBoth) line += " bidirectional";
  if (direction == RnnDirection::kReverse) line += " reverse";
  if (cell == RnnCell::kGruResetBefore) line += " reset_before";
  constexpr std::array kNames{"sigmoid", "tanh", "relu", "hard_sigmoid", "linear"};
  if (gate_activation != RnnActivation::kSigmoid)
    line += text(" gates=", kNames.at(static_cast<std::size_t>(gate_activation)));
  if (activation != RnnActivation::kTanh)
    line += text(" activation=", kNames.at(static_cast<std::size_t>(activation)));
  if (packed_rows > 0) line += text(" packed_rows=", packed_rows);
  return line;
}

}  // namespace cliffless
