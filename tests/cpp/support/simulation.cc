#include "support/simulation.h"

#include "cpu/conv/candidates.h"
#include "cpu/cost/model.h"

namespace cliffless::testing {
namespace {

double seconds_of(const ConvPlan& plan, const Machine& machine) {
  const cost::Model model(machine, kernels::table(machine.isa));
  return model.seconds(conv::replay(ConvPlanner::task_graph(plan), model));
}

}  // namespace

Simulation::Simulation(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
                       Machine machine)
    : plan(problem, pass, strides, {machine}),
      threads(machine.threads),
      seconds(seconds_of(plan, machine)) {
  machine.threads = 1;
  one_worker_seconds = seconds_of(ConvPlan(problem, pass, strides, {machine}), machine);
}

}  // namespace cliffless::testing
