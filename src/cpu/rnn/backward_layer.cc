#include "cpu/rnn/backward_layer.h"

#include "cpu/kernels/copy.h"

namespace cliffless::rnn {

BackwardLayer::BackwardLayer(const Schedule& schedule, Index layer, Arena& arena)
    : schedule_(schedule), problem_(schedule.problem), layer_(layer) {
  for (Index direction = 0; direction < problem_.directions(); ++direction) {
    Direction& state = directions_[direction];
    state.weights = {schedule, layer, /*is_backward=*/true, arena};
    state.carries = arena.take<float>(problem_.batch * schedule.state_pitch);
    state.grad = {arena.take<float>(schedule.most_chunk_rows * schedule.grad_pitch),
                  schedule.grad_pitch};
    state.grad_bias = arena.take<float>(schedule.gate_pitch);
  }
}

void BackwardLayer::bind(const BackwardCall& call, const Timeline& timeline,
                         const Sequences& sequences) {
  sequences_ = sequences;
  for (Index direction = 0; direction < problem_.directions(); ++direction) {
    Direction& state = directions_[direction];
    state.weights.bind(call.inputs, timeline, layer_ * problem_.directions() + direction);
    if (!call.gradients.weights.empty())
      state.gradients = call.gradients.weights[state.weights.index];
    state.gates = {call.saved + schedule_.saved_gates(layer_, direction),
                   schedule_.saved_gate_pitch};
    const float* const records = call.saved + schedule_.saved_states(layer_, direction);
    state.previous = {records, schedule_.state_pitch, timeline.links(direction).previous};
    state.current = {records, schedule_.state_pitch, timeline.links(direction).current};
    state.carry = {state.carries, schedule_.state_pitch, timeline.samples()};
  }
}

void BackwardLayer::run(const BackwardCall& call, const StepTeam& team, Index rounds) const {
  start(call, team);
  for (Index round = 0; round < rounds; ++round) run_round(call, team, round, rounds);
  finish(call, team);
}

void BackwardLayer::start(const BackwardCall& call, const StepTeam& team) const {
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    const Direction& state = directions_[direction];
    state.weights.pack(part, schedule_.parts, sequences_.grad_input.data != nullptr);
    read_states(schedule_, call.grad_outputs.final, state.weights.index,
                even_part(part, schedule_.parts, problem_.batch),
                {state.carries, schedule_.state_pitch});
  });
}

void BackwardLayer::run_round(const BackwardCall& call, const StepTeam& team, Index round,
                              Index rounds) const {
  const bool needs_carry = round + 1 < rounds || call.gradients.initial.hidden.data != nullptr;
  team.walk(round, [&](const Multiplier& multiplier, const CellTile& tile) {
    if (tile.phase == 0 && (needs_carry || !tile.is_after_end)) carry_back(multiplier, tile);
    step(multiplier, tile);
  });
  // Both directions add to the input's gradient. The other takes this chunk in `other_round`.
  const Index other_round = problem_.directions() == 2 ? rounds - 1 - round : rounds;
  const Index parts = schedule_.parts;
  team.each_part([&](const Multiplier& multiplier, Index direction, Index part) {
    const Range chunk = team.rows_of(direction, round);
    sum_weights(multiplier, directions_[direction], chunk, part, round > 0);
    sum_biases(directions_[direction], chunk.size(), part, round > 0);
    if (sequences_.grad_input.data == nullptr) return;
    const Matrix& matrix = directions_[direction].weights.input;
    if (other_round != round) {
      const Block block = block_of(part, parts, chunk, matrix.columns(), matrix.grain());
      return multiply_input(multiplier, directions_[direction], chunk, block, other_round < round);
    }
    const Block block =
        block_of(direction * parts + part, 2 * parts, chunk, matrix.columns(), matrix.grain());
    multiply_input(multiplier, directions_[0], chunk, block, false);
    multiply_input(multiplier, directions_[1], chunk, block, true);
  });
}

void BackwardLayer::finish(const BackwardCall& call, const StepTeam& team) const {
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    const Direction& state = directions_[direction];
    if (part == 0) write_biases(state);
    write_states(schedule_, {state.carries, schedule_.state_pitch}, state.weights.index,
                 even_part(part, schedule_.parts, problem_.batch), call.gradients.initial);
  });
}

// A step's recurrent product needs all of its units, and so waits for the start of the next.
void BackwardLayer::carry_back(const Multiplier& multiplier, const CellTile& tile) const {
  const Direction& state = directions_[tile.direction];
  const Index first = tile.earlier.begin;
  const Index gates = problem_.cell == RnnCell::kGruResetBefore ? 2 : problem_.gates();
  const bool has_direct_path = problem_.gates() == 3;
  multiplier.collect(
      state.weights.recurrent, {tile.earlier.size(), {0, gates}, tile.features, true, tile.is_odd},
      state.grad.from(first - tile.chunk.begin), state.weights.recurrent_dropout.from(first),
      state.carry.from(first), has_direct_path);
}

void BackwardLayer::step(const Multiplier& multiplier, const CellTile& tile) const {
  if (tile.rows.empty()) return;
  const Direction& state = directions_[tile.direction];
  const kernels::Table& table = *schedule_.table;
  const kernels::CellLayout& layout = schedule_.layout;
  const Index first = tile.rows.begin;
  const Index rows = tile.rows.size();
  const Rows<float> grad = state.grad.from(first - tile.chunk.begin);
  const Rows<float> grad_projected = grad.from(0, schedule_.slots * layout.slot);
  const Rows<float> carry = state.carry.from(first);
  const auto differentiate = [&](const kernels::CellKernels& cell) {
    const Index unit = tile.units.begin;
    cell.backward({layout, state.gates.from(first, unit), state.previous.from(first, unit),
                   state.current.from(first, unit), carry.from(0, unit), grad.from(0, unit), rows,
                   tile.units.size()});
  };

  if (tile.phase == 0) {
    const Index feature = tile.features.begin;
    const Index column = tile.direction * problem_.state_size() + feature;
    table.move_rows({sequences_.grad_output.from(first, column),
                     sequences_.output_factors.from(first, column), carry.from(0, feature), rows,
                     tile.features.size(), /*accumulate=*/true});
    if (problem_.projection > 0) {
      return table.move_rows({carry.from(0, feature),
                              {},
                              grad_projected.from(0, feature),
                              rows,
                              tile.features.size()});
    }
    if (problem_.cell == RnnCell::kGruResetBefore) return differentiate(table.recurrent.blend);
  } else if (problem_.projection > 0) {
    multiplier.collect(state.weights.projection, {rows, {0, 1}, tile.units, false, tile.is_odd},
                       grad_projected, {}, carry.from(0, layout.product_at), false);
  } else {
    multiplier.collect(state.weights.recurrent, {rows, {2, 3}, tile.units, true, tile.is_odd}, grad,
                       state.weights.recurrent_dropout.from(first), grad.from(0, 3 * layout.slot),
                       false);
  }
  differentiate(schedule_.cell_kernels());
}

void BackwardLayer::sum_weights(const Multiplier& multiplier, const Direction& state, Range chunk,
                                Index part, bool accumulate) const {
  const auto add = [&](const Tensor& gradient, GateBlock gates, Multiplier::OuterSum sum) {
    if (gradient.data == nullptr) return;
    const Block block =
        block_of(part, schedule_.parts, {0, gradient.shape[1]}, sum.outputs, kLineFloats);
    gates.rows = chunk.size();
    gates.columns = block.columns;
    sum.in = sum.in.from(chunk.begin);
    sum.dropout = sum.dropout.from(chunk.begin);
    sum.inputs = block.rows;
    sum.accumulate = accumulate;
    multiplier.sum_outer(gates, sum, gradient);
  };
  const PseudoLayer& weights = state.weights;
  const kernels::CellLayout& layout = schedule_.layout;
  const bool resets_first = problem_.cell == RnnCell::kGruResetBefore;
  add(state.gradients.input, {.gates = {0, problem_.gates()}},
      {state.grad, sequences_.input, weights.input_dropout, problem_.hidden});
  add(state.gradients.recurrent,
      {.gates = {0, resets_first ? 2 : problem_.gates()}, .is_recurrent = true},
      {state.grad, state.previous, weights.recurrent_dropout, problem_.hidden});
  if (resets_first) {
    add(state.gradients.recurrent, {.gates = {2, 3}},
        {state.grad, state.gates.from(0, 3 * layout.slot), weights.recurrent_dropout,
         problem_.hidden});
  }
  add(state.gradients.projection, {.gates = {0, 1}},
      {state.grad.from(0, schedule_.slots * layout.slot),
       state.current.from(0, layout.product_at),
       {},
       problem_.projection});
}

// The sum of the rows, as a product with a row of ones.
void BackwardLayer::sum_biases(const Direction& state, Index rows, Index part,
                               bool accumulate) const {
  if (state.gradients.input_bias.data == nullptr &&
      state.gradients.recurrent_bias.data == nullptr) {
    return;
  }
  const Range columns =
      even_part(part, schedule_.parts, schedule_.slots * schedule_.layout.slot, kLineFloats);
  if (columns.empty()) return;
  const float one = 1;
  const Index origin = 0;
  const kernels::Run run;
  schedule_.table->contract({.a = &one,
                             .a_rows = &origin,
                             .b = state.grad.data + columns.begin,
                             .b_step = state.grad.pitch,
                             .c = state.grad_bias + columns.begin,
                             .c_rows = &origin,
                             .rows = 1,
                             .columns = columns.size(),
                             .runs = {&run, 1},
                             .length = rows,
                             .vectors = kernels::kMaxContractVectors,
                             .epilogue = {.accumulate = accumulate}});
}

void BackwardLayer::write_biases(const Direction& state) const {
  const auto write = [&](const Tensor& bias, Index gate, Index slot) {
    if (bias.data == nullptr) return;
    kernels::StridedCopy(kernels::FarSide::kTarget, {{problem_.hidden, 1, bias.strides[0]}})
        .run(*schedule_.table, state.grad_bias + slot * schedule_.layout.slot,
             bias.data + gate * problem_.hidden * bias.strides[0]);
  };
  for (Index gate = 0; gate < problem_.gates(); ++gate) {
    write(state.gradients.input_bias, gate, gate);
    write(state.gradients.recurrent_bias, gate, schedule_.recurrent_slot(gate));
  }
}

void BackwardLayer::multiply_input(const Multiplier& multiplier, const Direction& state,
                                   Range chunk, const Block& block, bool accumulate) const {
  const Index first = block.rows.begin;
  multiplier.collect(state.weights.input, {block.rows.size(), {0, problem_.gates()}, block.columns},
                     state.grad.from(first - chunk.begin), state.weights.input_dropout.from(first),
                     sequences_.grad_input.from(first), accumulate);
}

}  // namespace cliffless::rnn
