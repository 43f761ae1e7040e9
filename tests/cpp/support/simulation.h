#pragma once

#include "cliffless/conv.h"

namespace cliffless::testing {

// A plan's task graph, replayed with its estimated costs, beside that of a plan for one thread.
struct Simulation {
  Simulation(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
             Machine machine);

  double efficiency() const { return one_worker_seconds / seconds / threads; }

  // Whether each thread has enough to do for its efficiency to matter.
  bool is_busy() const { return one_worker_seconds / threads >= 0.2e-3; }

  ConvPlan plan;
  int threads;
  double seconds = 0;
  double one_worker_seconds = 0;
};

}  // namespace cliffless::testing
