// Passes gradients down the stack, and deals with masked steps at its two ends.

#include "cpu/kernels/copy.h"
#include "cpu/rnn/backward_layer.h"

namespace cliffless::rnn {
namespace {

// What lasts through all layers.
struct Shared {
  Shared(const Schedule& schedule, Arena& arena)
      : timeline(schedule, arena),
        input_offsets(arena.take<Index>(schedule.rows)),
        output_offsets(arena.take<Index>(schedule.rows)),
        grad_input_offsets(arena.take<Index>(schedule.rows)),
        latest(arena.take<Index>(2 * schedule.problem.batch)) {
    const RnnProblem& problem = schedule.problem;
    for (Index layer = 0; layer < std::min<Index>(problem.layers, 2); ++layer) {
      if (layer + 1 < problem.layers || problem.masked_output == RnnMaskedOutput::kRepeat) {
        grad_outputs[layer] = {arena.take<float>(schedule.rows * schedule.output_pitch),
                               schedule.output_pitch};
      }
    }
  }

  Timeline timeline;
  Index* input_offsets;
  Index* output_offsets;  // Of the output's gradient, or of the dropout on an inner layer's output.
  Index* grad_input_offsets;
  Index* latest;
  std::array<Rows<float>, 2> grad_outputs;  // Of even and of odd layers.
};

// Where masked steps repeat an output, their gradients belong to the step that made it.
void fold_gaps(const Schedule& schedule, const Shared& shared, const StepTeam& team,
               const ConstTensor& grad, Rows<float> folded) {
  const RnnProblem& problem = schedule.problem;
  const Index size = problem.state_size();
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    const Range rows = even_part(part, schedule.parts, shared.timeline.rows());
    schedule.table->move_rows(
        {.from = {grad.data + direction * size, 1, shared.output_offsets + rows.begin},
         .to = folded.from(rows.begin, direction * size),
         .rows = rows.size(),
         .columns = size});
  });
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    const float* const data = grad.data + direction * size;
    shared.timeline.for_gaps(
        direction, even_part(part, schedule.parts, problem.batch),
        shared.latest + direction * problem.batch, [&](Index step, Index sample, Index row) {
          if (row < 0) return;
          schedule.table->move_rows(
              {.from = {data + step * grad.strides[0] + sample * grad.strides[1]},
               .to = folded.from(row, direction * size),
               .rows = 1,
               .columns = size,
               .accumulate = true});
        });
  });
}

void clear_gaps(const Schedule& schedule, const Shared& shared, const StepTeam& team,
                const Tensor& grad) {
  const RnnProblem& problem = schedule.problem;
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    const Range samples = even_part(direction * schedule.parts + part,
                                    problem.directions() * schedule.parts, problem.batch);
    shared.timeline.for_gaps(0, samples, shared.latest, [&](Index step, Index sample, Index) {
      schedule.table->move_rows(
          {.to = {grad.data + step * grad.strides[0] + sample * grad.strides[1]},
           .rows = 1,
           .columns = problem.input_size});
    });
  });
}

// Without rows, the states pass straight through and the weights play no part.
void run_without_rows(const Schedule& schedule, const BackwardCall& call) {
  const auto copy = [&](const ConstTensor& from, const Tensor& to) {
    if (to.data == nullptr) return;
    const auto axis = [&](std::size_t i) -> kernels::CopyAxis {
      if (i >= to.shape.size()) return {};
      return {to.shape[i], from.data != nullptr ? from.strides[i] : 0, to.strides[i]};
    };
    const float zero = 0;
    kernels::StridedCopy(kernels::FarSide::kTarget, {axis(0), axis(1), axis(2)})
        .run(*schedule.table, from.data != nullptr ? from.data : &zero, to.data);
  };
  copy(call.grad_outputs.final.hidden, call.gradients.initial.hidden);
  copy(call.grad_outputs.final.cell, call.gradients.initial.cell);
  copy({}, call.gradients.sequence);
  for (const RnnWeights<float>& weights : call.gradients.weights) {
    for (const Tensor& gradient : {weights.input, weights.recurrent, weights.input_bias,
                                   weights.recurrent_bias, weights.projection}) {
      copy({}, gradient);
    }
  }
}

}  // namespace

Index backward_bytes(const Schedule& schedule) {
  Arena arena;
  const Shared shared(schedule, arena);
  Index bytes = 0;
  for (Index layer = 0; layer < std::min<Index>(schedule.problem.layers, 2); ++layer) {
    Arena rest = arena;
    const BackwardLayer counted(schedule, layer, rest);
    bytes = std::max(bytes, rest.bytes());
  }
  return bytes + schedule.workers * StepTeam::worker_bytes(schedule);
}

void run_backward(const Schedule& schedule, const BackwardCall& call, const Resources& resources) {
  const RnnProblem& problem = schedule.problem;
  Arena arena(resources.workspace.data());
  Shared shared(schedule, arena);
  Timeline& timeline = shared.timeline;
  timeline.build(call.inputs, /*keeps_states=*/true);
  if (timeline.rows() == 0) return run_without_rows(schedule, call);
  StepTeam team(schedule, timeline, resources.executor, /*is_backward=*/true);
  team.use(arena);

  const ConstTensor& top = call.grad_outputs.sequence;
  Rows<const float> grad_output = timeline.locate(top, shared.output_offsets);
  if (timeline.has_gaps() && top.data != nullptr &&
      problem.masked_output == RnnMaskedOutput::kRepeat) {
    const Rows<float> folded = shared.grad_outputs[(problem.layers - 1) % 2];
    fold_gaps(schedule, shared, team, top, folded);
    grad_output = folded;
  }
  for (Index index = problem.layers - 1; index >= 0; --index) {
    BackwardLayer::Sequences sequences{.grad_output = grad_output};
    if (index > 0) {
      sequences.input = {call.saved + schedule.saved_output(index - 1), schedule.output_pitch};
      sequences.grad_input = shared.grad_outputs[(index - 1) % 2];
    } else {
      sequences.input = timeline.locate(call.inputs.sequence, shared.input_offsets);
      sequences.grad_input = timeline.locate(call.gradients.sequence, shared.grad_input_offsets);
    }
    if (index < std::ssize(call.inputs.layer_dropout)) {
      sequences.output_factors =
          timeline.locate(call.inputs.layer_dropout[index], shared.output_offsets);
    }
    Arena rest = arena;
    BackwardLayer layer(schedule, index, rest);
    team.use(rest);
    layer.bind(call, timeline, sequences);
    layer.run(call, team, timeline.chunks());
    grad_output = sequences.grad_input;
  }
  if (timeline.has_gaps() && call.gradients.sequence.data != nullptr) {
    clear_gaps(schedule, shared, team, call.gradients.sequence);
  }
}

}  // namespace cliffless::rnn
