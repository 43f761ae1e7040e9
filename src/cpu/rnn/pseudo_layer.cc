#include "cpu/rnn/pseudo_layer.h"

namespace cliffless::rnn {
namespace {

Dropout dropout_of(const ConstTensor& factors, const Timeline& timeline) {
  if (factors.data == nullptr) return {};
  return {{factors.data, factors.strides[1], timeline.samples()},
          factors.shape[0] > 1 ? factors.strides[0] : 0};
}

}  // namespace

PseudoLayer::PseudoLayer(const Schedule& schedule, Index layer, bool is_backward, Arena& arena) {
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

void PseudoLayer::bind(const RnnInputs& inputs, const Timeline& timeline, Index pseudo_layer) {
  index = pseudo_layer;
  const RnnWeights<const float>& weights = inputs.weights[pseudo_layer];
  input.bind(weights.input);
  recurrent.bind(weights.recurrent);
  if (projection.gates() > 0) projection.bind(weights.projection);
  if (inputs.dropout.empty()) return;
  input_dropout = dropout_of(inputs.dropout[pseudo_layer].input, timeline);
  recurrent_dropout = dropout_of(inputs.dropout[pseudo_layer].recurrent, timeline);
}

void PseudoLayer::pack(Index part, Index parts, bool with_input) const {
  for (const Matrix* matrix : {&recurrent, &projection, &input}) {
    if (matrix == &input && !with_input) continue;
    matrix->pack(even_part(part, parts, matrix->columns(), matrix->grain()));
  }
}

void read_states(const Schedule& schedule, const RnnStates<const float>& states, Index pseudo_layer,
                 Range samples, Rows<float> records) {
  const auto read = [&](const ConstTensor& state, Index at, Index columns) {
    schedule.table->move_rows({.from = samples_of(state, pseudo_layer).from(samples.begin),
                               .to = records.from(samples.begin, at),
                               .rows = samples.size(),
                               .columns = columns});
  };
  read(states.hidden, 0, schedule.problem.state_size());
  if (schedule.problem.cell == RnnCell::kLstm) {
    read(states.cell, schedule.layout.cell_at, schedule.problem.hidden);
  }
}

void write_states(const Schedule& schedule, Rows<const float> records, Index pseudo_layer,
                  Range samples, const RnnStates<float>& states) {
  const auto write = [&](const Tensor& state, Index at, Index columns) {
    if (state.data == nullptr) return;
    schedule.table->move_rows({.from = records.from(samples.begin, at),
                               .to = samples_of(state, pseudo_layer).from(samples.begin),
                               .rows = samples.size(),
                               .columns = columns});
  };
  write(states.hidden, 0, schedule.problem.state_size());
  write(states.cell, schedule.layout.cell_at, schedule.problem.hidden);
}

}  // namespace cliffless::rnn
