#include "cpu/rnn/backward_layer.h"

#include "cpu/kernels/copy.h"

namespace cliffless::rnn {

BackwardLayer::BackwardLayer(const Schedule& schedule, Index layer, Arena& arena)
    : schedule_(schedule), problem_(schedule.problem), layer_(layer) {
  for (Index direction = 0; direction < problem_.directions(); ++direction) {
    Lane& lane = lanes_[direction];
    lane.track = {schedule, layer, /*is_backward=*/true, arena};
    lane.carries = arena.take<float>(problem_.batch * schedule.state_pitch);
    lane.grad = {arena.take<float>(schedule.most_chunk_rows * schedule.grad_pitch),
                 schedule.grad_pitch};
    lane.grad_bias = arena.take<float>(schedule.gate_pitch);
  }
}

void BackwardLayer::bind(const BackwardCall& call, const Timeline& timeline,
                         const Sequences& sequences) {
  sequences_ = sequences;
  for (Index direction = 0; direction < problem_.directions(); ++direction) {
    Lane& lane = lanes_[direction];
    lane.track.bind(call.inputs, timeline, layer_ * problem_.directions() + direction);
    if (!call.gradients.weights.empty()) lane.gradients = call.gradients.weights[lane.track.index];
    lane.gates = {call.saved + schedule_.saved_gates(layer_, direction),
                  schedule_.saved_gate_pitch};
    const float* const records = call.saved + schedule_.saved_states(layer_, direction);
    lane.previous = {records, schedule_.state_pitch, timeline.links(direction).previous};
    lane.current = {records, schedule_.state_pitch, timeline.links(direction).current};
    lane.carry = {lane.carries, schedule_.state_pitch, timeline.samples()};
  }
}

void BackwardLayer::run(const BackwardCall& call, const Crew& crew, Index rounds) const {
  start(call, crew);
  for (Index round = 0; round < rounds; ++round) run_round(call, crew, round, rounds);
  finish(call, crew);
}

void BackwardLayer::start(const BackwardCall& call, const Crew& crew) const {
  crew.each_part([&](const Multiplier&, Index direction, Index part) {
    const Lane& lane = lanes_[direction];
    lane.track.pack(part, schedule_.parts, sequences_.grad_input.data != nullptr);
    read_states(schedule_, call.grad_outputs.final, lane.track.index,
                even_part(part, schedule_.parts, problem_.batch),
                {lane.carries, schedule_.state_pitch});
  });
}

void BackwardLayer::run_round(const BackwardCall& call, const Crew& crew, Index round,
                              Index rounds) const {
  const bool needs_carry = round + 1 < rounds || call.gradients.initial.hidden.data != nullptr;
  crew.walk(round, [&](const Multiplier& multiplier, const Move& move) {
    if (move.phase == 0 && (needs_carry || !move.is_after_end)) carry_back(multiplier, move);
    step(multiplier, move);
  });
  // Both directions add to the input's gradient. The other takes this chunk in `other_round`.
  const Index other_round = problem_.directions() == 2 ? rounds - 1 - round : rounds;
  const Index parts = schedule_.parts;
  crew.each_part([&](const Multiplier& multiplier, Index direction, Index part) {
    const Range chunk = crew.rows_of(direction, round);
    sum_weights(multiplier, lanes_[direction], chunk, part, round > 0);
    sum_biases(lanes_[direction], chunk.size(), part, round > 0);
    if (sequences_.grad_input.data == nullptr) return;
    const Matrix& matrix = lanes_[direction].track.input;
    if (other_round != round) {
      const Block block = block_of(part, parts, chunk, matrix.columns(), matrix.grain());
      return multiply_input(multiplier, lanes_[direction], chunk, block, other_round < round);
    }
    const Block block =
        block_of(direction * parts + part, 2 * parts, chunk, matrix.columns(), matrix.grain());
    multiply_input(multiplier, lanes_[0], chunk, block, false);
    multiply_input(multiplier, lanes_[1], chunk, block, true);
  });
}

void BackwardLayer::finish(const BackwardCall& call, const Crew& crew) const {
  crew.each_part([&](const Multiplier&, Index direction, Index part) {
    const Lane& lane = lanes_[direction];
    if (part == 0) write_biases(lane);
    write_states(schedule_, {lane.carries, schedule_.state_pitch}, lane.track.index,
                 even_part(part, schedule_.parts, problem_.batch), call.gradients.initial);
  });
}

// A step's recurrent product needs all of its units, and so waits for the start of the next.
void BackwardLayer::carry_back(const Multiplier& multiplier, const Move& move) const {
  const Lane& lane = lanes_[move.direction];
  const Index first = move.earlier.begin;
  const Index gates = problem_.cell == RnnCell::kGruResetBefore ? 2 : problem_.gates();
  const bool has_direct_path = problem_.gates() == 3;
  multiplier.collect(
      lane.track.recurrent, {move.earlier.size(), {0, gates}, move.features, true, move.is_odd},
      lane.grad.from(first - move.chunk.begin), lane.track.recurrent_dropout.from(first),
      lane.carry.from(first), has_direct_path);
}

void BackwardLayer::step(const Multiplier& multiplier, const Move& move) const {
  if (move.rows.empty()) return;
  const Lane& lane = lanes_[move.direction];
  const kernels::Table& table = *schedule_.table;
  const kernels::CellLayout& layout = schedule_.layout;
  const Index first = move.rows.begin;
  const Index rows = move.rows.size();
  const Rows<float> grad = lane.grad.from(first - move.chunk.begin);
  const Rows<float> grad_projected = grad.from(0, schedule_.slots * layout.slot);
  const Rows<float> carry = lane.carry.from(first);
  const auto differentiate = [&](const kernels::CellKernels& cell) {
    const Index unit = move.units.begin;
    cell.backward({layout, lane.gates.from(first, unit), lane.previous.from(first, unit),
                   lane.current.from(first, unit), carry.from(0, unit), grad.from(0, unit), rows,
                   move.units.size()});
  };

  if (move.phase == 0) {
    const Index feature = move.features.begin;
    const Index column = move.direction * problem_.state_size() + feature;
    table.move_rows({sequences_.grad_output.from(first, column),
                     sequences_.output_factors.from(first, column), carry.from(0, feature), rows,
                     move.features.size(), /*accumulate=*/true});
    if (problem_.projection > 0) {
      return table.move_rows({carry.from(0, feature),
                              {},
                              grad_projected.from(0, feature),
                              rows,
                              move.features.size()});
    }
    if (problem_.cell == RnnCell::kGruResetBefore) return differentiate(table.recurrent.blend);
  } else if (problem_.projection > 0) {
    multiplier.collect(lane.track.projection, {rows, {0, 1}, move.units, false, move.is_odd},
                       grad_projected, {}, carry.from(0, layout.product_at), false);
  } else {
    multiplier.collect(lane.track.recurrent, {rows, {2, 3}, move.units, true, move.is_odd}, grad,
                       lane.track.recurrent_dropout.from(first), grad.from(0, 3 * layout.slot),
                       false);
  }
  differentiate(schedule_.cell_kernels());
}

void BackwardLayer::sum_weights(const Multiplier& multiplier, const Lane& lane, Range chunk,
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
  const Track& track = lane.track;
  const kernels::CellLayout& layout = schedule_.layout;
  const bool resets_first = problem_.cell == RnnCell::kGruResetBefore;
  add(lane.gradients.input, {.gates = {0, problem_.gates()}},
      {lane.grad, sequences_.input, track.input_dropout, problem_.hidden});
  add(lane.gradients.recurrent,
      {.gates = {0, resets_first ? 2 : problem_.gates()}, .is_recurrent = true},
      {lane.grad, lane.previous, track.recurrent_dropout, problem_.hidden});
  if (resets_first) {
    add(lane.gradients.recurrent, {.gates = {2, 3}},
        {lane.grad, lane.gates.from(0, 3 * layout.slot), track.recurrent_dropout, problem_.hidden});
  }
  add(lane.gradients.projection, {.gates = {0, 1}},
      {lane.grad.from(0, schedule_.slots * layout.slot),
       lane.current.from(0, layout.product_at),
       {},
       problem_.projection});
}

// The sum of the rows, as a product with a row of ones.
void BackwardLayer::sum_biases(const Lane& lane, Index rows, Index part, bool accumulate) const {
  if (lane.gradients.input_bias.data == nullptr && lane.gradients.recurrent_bias.data == nullptr) {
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
                             .b = lane.grad.data + columns.begin,
                             .b_step = lane.grad.pitch,
                             .c = lane.grad_bias + columns.begin,
                             .c_rows = &origin,
                             .rows = 1,
                             .columns = columns.size(),
                             .runs = {&run, 1},
                             .length = rows,
                             .vectors = kernels::kMaxContractVectors,
                             .accumulate = accumulate});
}

void BackwardLayer::write_biases(const Lane& lane) const {
  const auto write = [&](const Tensor& bias, Index gate, Index slot) {
    if (bias.data == nullptr) return;
    kernels::StridedCopy(kernels::FarSide::kTarget, {{problem_.hidden, 1, bias.strides[0]}})
        .run(*schedule_.table, lane.grad_bias + slot * schedule_.layout.slot,
             bias.data + gate * problem_.hidden * bias.strides[0]);
  };
  for (Index gate = 0; gate < problem_.gates(); ++gate) {
    write(lane.gradients.input_bias, gate, gate);
    write(lane.gradients.recurrent_bias, gate, schedule_.recurrent_slot(gate));
  }
}

void BackwardLayer::multiply_input(const Multiplier& multiplier, const Lane& lane, Range chunk,
                                   const Block& block, bool accumulate) const {
  const Index first = block.rows.begin;
  multiplier.collect(lane.track.input, {block.rows.size(), {0, problem_.gates()}, block.columns},
                     lane.grad.from(first - chunk.begin), lane.track.input_dropout.from(first),
                     sequences_.grad_input.from(first), accumulate);
}

}  // namespace cliffless::rnn
