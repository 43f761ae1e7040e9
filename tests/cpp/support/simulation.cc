#include "support/simulation.h"

#include <algorithm>
#include <queue>
#include <vector>

#include "cpu/conv/candidates.h"
#include "cpu/cost/model.h"
#include "cpu/runtime/team.h"

namespace cliffless::testing {
namespace {

// The worker that is free first claims the next task.
double cycles_of(const conv::Fork& fork, const cost::Model& model) {
  const int workers = static_cast<int>(std::min<Index>(fork.workers, std::ssize(fork.tasks)));
  if (workers <= 1) return fork.cycles();
  TaskShares shares(std::ssize(fork.tasks), workers);
  std::vector<TaskQueue> queues;
  using Free = std::pair<double, int>;  // When, and who.
  std::priority_queue<Free, std::vector<Free>, std::greater<>> free;
  for (int worker = 0; worker < workers; ++worker) {
    queues.emplace_back(shares, worker);
    free.emplace(0, worker);
  }
  double end = 0;
  for (; !free.empty(); free.pop()) {
    const auto [time, worker] = free.top();
    end = time;
    if (Index task = 0; queues[worker].claim(task)) free.emplace(time + fork.tasks[task], worker);
  }
  return model.fork() + end;
}

double seconds_of(const ConvPlan& plan, const Machine& machine) {
  const cost::Model model(machine, kernels::table(machine.isa));
  double cycles = 0;
  for (const conv::Fork& fork : ConvPlanner::task_graph(plan)) cycles += cycles_of(fork, model);
  return model.seconds(cycles);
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
