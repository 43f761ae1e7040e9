#include "cpu/rnn/pseudo_layer.h"

namespace cliffless::rnn {
namespace {

Dropout dropout_of(const ConstTensor& factors, const Timeline& timeline) {
  if (factors.data == nullptr) return {};
  return {{factors.data, factors.strides[1], timeline.samples()},
          factors.shape[0] > 1 ? factors.strides[0] : 0};
}

}  // namespace

Track::Track(const Schedule& schedule, Index layer, bool is_backward, Arena& arena) {
  const RnnProblem& problem = schedule.problem;
  input = {schedule,
           {problem.gates(), problem.hidden, problem.input_size_of(layer), is_backward,
            schedule.most_chunk_rows},
           arena};
  recurrent = {schedule,
               {problem.gates(), problem.hidden, problem.state_size(), is_backward, problem.batch},
               arena};
  if (problem.projection > 0) {
    projection = {
        schedule, {1, problem.projection, problem.hidden, is_backward, problem.batch}, arena};
  }
}

void Track::bind(const RnnInputs& inputs, const Timeline& timeline, Index track) {
  index = track;
  const RnnWeights<const float>& weights = inputs.weights[track];
  input.bind(weights.input);
  recurrent.bind(weights.recurrent);
  if (projection.gates() > 0) projection.bind(weights.projection);
  if (inputs.dropout.empty()) return;
  input_dropout = dropout_of(inputs.dropout[track].input, timeline);
  recurrent_dropout = dropout_of(inputs.dropout[track].recurrent, timeline);
}

void Track::pack(Index part, Index parts, bool with_input) const {
  for (const Matrix* matrix : {&recurrent, &projection, &input}) {
    if (matrix == &input && !with_input) continue;
    matrix->pack(even_part(part, parts, matrix->columns(), matrix->grain()));
  }
}

void read_states(const Schedule& schedule, const RnnStates<const float>& states, Index track,
                 Range samples, Rows<float> records) {
  const auto read = [&](const ConstTensor& state, Index at, Index columns) {
    schedule.table->move_rows({.from = samples_of(state, track).from(samples.begin),
                               .to = records.from(samples.begin, at),
                               .rows = samples.size(),
                               .columns = columns});
  };
  read(states.hidden, 0, schedule.problem.state_size());
  if (schedule.problem.cell == RnnCell::kLstm) {
    read(states.cell, schedule.layout.cell_at, schedule.problem.hidden);
  }
}

void write_states(const Schedule& schedule, Rows<const float> records, Index track, Range samples,
                  const RnnStates<float>& states) {
  const auto write = [&](const Tensor& state, Index at, Index columns) {
    if (state.data == nullptr) return;
    schedule.table->move_rows({.from = records.from(samples.begin, at),
                               .to = samples_of(state, track).from(samples.begin),
                               .rows = samples.size(),
                               .columns = columns});
  };
  write(states.hidden, 0, schedule.problem.state_size());
  write(states.cell, schedule.layout.cell_at, schedule.problem.hidden);
}

}  // namespace cliffless::rnn
