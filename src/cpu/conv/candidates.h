#pragma once

#include <cstdint>
#include <vector>

#include "cliffless/conv.h"
#include "cpu/conv/task_graph.h"
#include "cpu/conv/use.h"

namespace cliffless {

namespace cost {
struct Rates;
}
namespace kernels {
struct Table;
}

// What to plan with in place of the machine's own. Both must outlive the plans.
struct PlannerOverrides {
  const kernels::Table* table = nullptr;
  const cost::Rates* rates = nullptr;
  conv::Use use;
};

// Makes plans. Tests and benchmarks call it to see those that were not chosen.
struct ConvPlanner {
  // Up to `most` of the plans that the planner weighs, the chosen one first.
  static std::vector<ConvPlan> candidates(const ConvProblem& problem, ConvPass pass,
                                          const ConvStrides& strides, const ConvOptions& options,
                                          PlannerOverrides overrides = {},
                                          std::size_t most = SIZE_MAX);

  // The cycles of one core, estimated anew by what its rates now hold.
  static double estimate(const ConvPlan& plan);
  static const ConvPlan::State& state(const ConvPlan& plan) { return *plan.state_; }
  static int workers(const ConvPlan& plan);

  // The pieces that threads share out.
  static Index tasks(const ConvPlan& plan);
  static conv::TaskGraph task_graph(const ConvPlan& plan);
};

}  // namespace cliffless
