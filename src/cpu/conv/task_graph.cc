#include "cpu/conv/task_graph.h"

#include <queue>

#include "cpu/cost/model.h"
#include "cpu/runtime/team.h"

namespace cliffless::conv {
namespace {

// The worker that is free first claims the next task.
double cycles_of(const Fork& fork, const cost::Model& model) {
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

}  // namespace

double replay(const TaskGraph& graph, const cost::Model& model) {
  double cycles = 0;
  for (const Fork& fork : graph) cycles += cycles_of(fork, model);
  return cycles;
}

}  // namespace cliffless::conv
