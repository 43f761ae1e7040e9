#include "cpu/rnn/schedule.h"

#include <limits>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "cpu/rnn/matrix.h"

namespace cliffless::rnn {
namespace {

using namespace blocking::rnn;

Index gate_columns(const RnnProblem& problem) { return problem.gates() * problem.hidden; }

// The time that one step takes, if each direction is cut like this.
double step_cycles(const Schedule& schedule, Index sample_groups, Index unit_groups) {
  const RnnProblem& problem = schedule.problem;
  const cost::Model model = schedule.model();
  const Index tasks =
      ceil_div(problem.directions() * sample_groups * unit_groups, schedule.workers);
  const Index units = ceil_div(ceil_div(problem.hidden, schedule.unit_grain), unit_groups) *
                      std::min(schedule.unit_grain, problem.hidden);
  const cost::ProductShape shape{.rows = std::max<Index>(ceil_div(problem.batch, sample_groups), 1),
                                 .columns = units,
                                 .depth = real(problem.state_size()),
                                 .packed = true};
  const int vectors = strip_vectors(*schedule.table, problem.batch, problem.hidden);
  const double compute =
      real(problem.gates()) *
      (model.contract(shape, vectors) +
       model.activation() * real(shape.rows * ceil_div(units, schedule.table->lanes)));
  const double weights = real(problem.gates() * units) * real(problem.state_size());
  const double memory = model.memory(weights, weights);
  // Workers that share units meet after each phase of each step.
  return real(tasks) * model.overlapped(compute, memory) +
         (unit_groups > 1 ? model.rates().fork * schedule.phases() : 0);
}

// The products of all pseudo-layers' gates with `depth` terms in all, done a chunk of rows at a
// time.
double chunked_cycles(const Schedule& schedule, double depth) {
  const RnnProblem& problem = schedule.problem;
  const cost::Model model = schedule.model();
  if (schedule.rows == 0) return 0;
  const Index rows = std::min(schedule.rows, std::max(schedule.chunk_rows, problem.batch));
  const cost::ProductShape shape{.rows = rows,
                                 .columns = problem.hidden,
                                 .depth = depth / real(problem.layers),
                                 .packed = true};
  const int vectors = strip_vectors(*schedule.table, rows, problem.hidden);
  const double compute = real(problem.gates()) * model.contract(shape, vectors);
  const double weights = real(gate_columns(problem)) * shape.depth;
  const double memory = model.memory(weights, weights);
  const double chunks =
      real(problem.layers * problem.directions()) * real(schedule.rows) / real(rows);
  return chunks * model.overlapped(compute, memory) / schedule.workers;
}

double input_features(const RnnProblem& problem) {
  return real(problem.input_size) + real(problem.layers - 1) * real(problem.output_size());
}

void choose_groups(Schedule& schedule, RnnPlanner::Split split) {
  const Index batch = std::max<Index>(schedule.problem.batch, 1);
  const Index grains = ceil_div(schedule.problem.hidden, schedule.unit_grain);
  if (split == RnnPlanner::Split::kSamples) {
    schedule.sample_groups = std::min(batch, schedule.parts);
  } else if (split == RnnPlanner::Split::kUnits) {
    schedule.unit_groups = schedule.parts;
  } else if (schedule.parts > 1) {
    double best = std::numeric_limits<double>::infinity();
    for (Index units = 1; units <= std::min(schedule.parts, grains); ++units) {
      const Index samples = std::min(batch, schedule.parts / units);
      const double cycles = step_cycles(schedule, samples, units);
      if (cycles >= best) continue;
      best = cycles;
      schedule.sample_groups = samples;
      schedule.unit_groups = units;
    }
  }
}

}  // namespace

Schedule::Schedule(const RnnProblem& problem, const Machine& machine, const kernels::Table& table,
                   RnnPlanner::Split split)
    : problem(problem), machine(machine), table(&table) {
  rows = problem.packed_rows > 0 ? problem.packed_rows : problem.steps * problem.batch;
  const Index slot = round_up(problem.hidden, kLineFloats);
  const Index state = round_up(problem.state_size(), kLineFloats);
  const bool is_projected = problem.projection > 0;
  layout = {.slot = slot,
            .reset_at = problem.update_gate_first ? slot : 0,
            .update_at = problem.update_gate_first ? 0 : slot,
            .cell_at = state,
            .product_at = is_projected ? state + slot : 0,
            .gate = problem.gate_activation,
            .squash = problem.activation};
  slots = problem.gates() == 1 ? 1 : 4;
  gate_pitch = odd_lines(slots * slot);
  grad_pitch = odd_lines(slots * slot + (is_projected ? state : 0));
  saved_gate_pitch = slots == 1 ? 0 : gate_pitch;  // A plain cell's gate is its state.
  state_pitch =
      odd_lines(state + (problem.cell == RnnCell::kLstm ? slot : 0) + (is_projected ? slot : 0));
  output_pitch = odd_lines(problem.output_size());

  const Index weights = gate_columns(problem) * (problem.input_size + problem.state_size());
  chunk_rows = weights * kFloatBytes <= machine.l2_bytes ? kCachedChunkRows : kStreamedChunkRows;
  most_chunk_rows = std::min(rows, chunk_rows + problem.batch);

  const double chunks = real(problem.layers * ceil_div(std::max<Index>(rows, 1), chunk_rows));
  const double chunk_cycles = model().arithmetic(problem.flops() / 2 / chunks) +
                              real(problem.directions() * weights) / real(table.lanes);
  workers =
      split == RnnPlanner::Split::kBest ? model().useful_workers(chunk_cycles) : machine.threads;
  parts = workers / std::gcd<Index>(workers, problem.directions());
  unit_grain = std::max(
      kLineFloats, table.lanes * strip_vectors(table, problem.batch,
                                               std::max(problem.hidden, problem.state_size())));
  choose_groups(*this, split);
}

const kernels::CellKernels& Schedule::cell_kernels() const {
  const kernels::RecurrentKernels& all = table->recurrent;
  switch (problem.cell) {
    case RnnCell::kLstm:
      return all.lstm;
    case RnnCell::kGru:
      return all.gru;
    case RnnCell::kGruResetBefore:
      return all.reset;
    case RnnCell::kTanh:
      return all.tanh;
    default:
      return all.relu;
  }
}

Index Schedule::saved_gates(Index layer, Index direction) const {
  const Index pseudo_layer = rows * saved_gate_pitch + (problem.batch + rows) * state_pitch;
  return (layer * problem.directions() + direction) * pseudo_layer + layer * rows * output_pitch;
}

Index Schedule::saved_states(Index layer, Index direction) const {
  return saved_gates(layer, direction) + rows * saved_gate_pitch;
}

Index Schedule::saved_output(Index layer) const { return saved_gates(layer, problem.directions()); }

double Schedule::forward_cycles() const {
  const double steps = real(problem.layers) * real(rows) / real(std::max<Index>(problem.batch, 1));
  // A projection makes each step's products longer.
  const double length = problem.projection > 0 ? 1 + 1 / real(problem.gates()) : 1;
  return chunked_cycles(*this, input_features(problem)) +
         steps * length * step_cycles(*this, sample_groups, unit_groups);
}

double Schedule::weight_grad_cycles() const {
  const double states = real(problem.layers) * real(problem.state_size());
  return chunked_cycles(*this, input_features(problem) + states);
}

std::string Schedule::describe() const {
  std::string words = text("fused steps in chunks of ", std::min(rows, chunk_rows), " rows");
  const char* joint = ", split by ";
  const auto add_split = [&](bool applies, const char* axis) {
    if (applies) words += text(std::exchange(joint, " and "), axis);
  };
  add_split(workers > 1 && problem.directions() > 1, "direction");
  add_split(sample_groups > 1, "samples");
  add_split(unit_groups > 1, "hidden units");
  return text(words, ", ", to_string(machine.isa));
}

}  // namespace cliffless::rnn
