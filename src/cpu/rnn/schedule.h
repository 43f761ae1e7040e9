#pragma once

#include <string>

#include "base/arithmetic.h"
#include "cliffless/rnn.h"
#include "cpu/cost/model.h"
#include "cpu/rnn/planner.h"

namespace cliffless::rnn {

// How a problem is laid out and shared. A *row* is one unmasked step of one sample, a
// *pseudo-layer* one direction of one layer, and a *chunk* a run of steps whose gates stay in cache
// between the products over many rows and the loop over time.
struct Schedule {
  Schedule(const RnnProblem& problem, const Machine& machine, const kernels::Table& table,
           RnnPlanner::Split split);

  bool is_reversed(Index direction) const {
    return direction == 1 || problem.direction == RnnDirection::kReverse;
  }

  // A step has a second phase if a second product waits for all units of the first.
  int phases() const {
    return problem.projection > 0 || problem.cell == RnnCell::kGruResetBefore ? 2 : 1;
  }

  // The slot of the gates that the recurrent product of `gate` goes to.
  Index recurrent_slot(Index gate) const {
    return problem.cell == RnnCell::kGru && gate == 2 ? 3 : gate;
  }

  // The kernels of the first phase.
  const kernels::CellKernels& cell_kernels() const;

  // Offsets in what a forward pass saves.
  Index saved_gates(Index layer, Index direction) const;
  Index saved_states(Index layer, Index direction) const;
  Index saved_output(Index layer) const;  // Of any layer but the last.
  Index saved_floats() const { return saved_output(problem.layers - 1); }

  // Estimates for all layers, with every worker at work.
  double forward_cycles() const;
  double weight_grad_cycles() const;

  cost::Model model() const { return {machine, *table}; }
  std::string describe() const;

  RnnProblem problem;
  Machine machine;
  const kernels::Table* table;

  Index rows;  // If nothing is masked.
  kernels::CellLayout layout;
  Index slots;
  Index gate_pitch;
  Index grad_pitch;  // The gradient of a projected state follows that of the gates.
  Index saved_gate_pitch;
  Index state_pitch;
  Index output_pitch;

  Index chunk_rows;       // What a chunk aims for,
  Index most_chunk_rows;  // and what it can reach, since it holds whole steps.

  // These never change a result.
  int workers = 1;
  Index parts = 1;  // Of each direction's products over a chunk.
  Index sample_groups = 1;
  Index unit_groups = 1;
  Index unit_grain = 1;
};

}  // namespace cliffless::rnn
