#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>

#include "support/harness.h"
#include "support/layer.h"
#include "support/simulation.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

// Long enough for the system to move a newly woken helper to a core of its own.
constexpr double kTurnSeconds = 0.03;
constexpr double kBusySeconds = 0.2e-3;

// Parallel efficiencies, by the number of threads.
using Efficiencies = std::map<int, std::vector<double>>;

void measure(const Row& row, int rounds, const std::vector<std::unique_ptr<ThreadPool>>& pools,
             Efficiencies& measured) {
  Layer layer(row.problem, row.pass);
  std::vector<Work> entries;
  for (const std::unique_ptr<ThreadPool>& pool : pools) {
    ConvOptions options;
    options.machine.threads = pool->threads();
    const ConvPlan plan = row.plan(options);
    layer.reserve_workspace(plan.workspace_bytes());
    entries.emplace_back([&layer, &pool, plan] { layer.run(plan, pool.get()); });
  }
  const std::vector<double> seconds = race(entries, rounds, kTurnSeconds);
  std::printf(" %9.3f ms", seconds[0] * 1e3);
  for (std::size_t i = 1; i < pools.size(); ++i) {
    const int threads = pools[i]->threads();
    std::printf("  %d: %.2f", threads, seconds[0] / seconds[i] / threads);
    if (seconds[0] / threads < kBusySeconds) continue;
    measured[threads].push_back(seconds[0] / seconds[i] / threads);
  }
}

void simulate(const Row& row, Efficiencies& simulated) {
  std::printf("  | simulated");
  for (const int threads : {4, 16, 64}) {
    Machine machine = Machine::current();
    machine.threads = threads;
    const testing::Simulation run(row.problem, row.pass, row.strides(), machine);
    std::printf("  %d: %.2f", threads, run.efficiency());
    if (run.is_busy()) simulated[threads].push_back(run.efficiency());
  }
}

void summarise(const char* kind, const Efficiencies& efficiencies) {
  for (const auto& [threads, each] : efficiencies) {
    std::printf(" %s on %d threads %.2f, worst %.2f;", kind, threads, geomean(each),
                std::ranges::min(each));
  }
}

void run(const Options& options) {
  std::vector<std::unique_ptr<ThreadPool>> pools;
  const int cores = Machine::current().threads;
  for (int threads = 1; threads < 2 * cores; threads *= 2) {
    pools.push_back(std::make_unique<ThreadPool>(std::min(threads, cores)));
  }
  Efficiencies measured;
  Efficiencies simulated;
  for (const Row& row : options.rows) {
    std::printf("%-48s", row.label().c_str());
    measure(row, options.rounds, pools, measured);
    simulate(row, simulated);
    std::printf("\n");
  }
  std::printf("scaling:");
  summarise("measured", measured);
  summarise("simulated", simulated);
  std::printf("\n");
}

}  // namespace
}  // namespace cliffless::bench

int main(int argc, char** argv) {
  return cliffless::bench::run_main(
      {.summary = "Parallel efficiency, measured on this machine's cores and simulated on more. "
                  "The summary counts rows with at least 0.2 ms of work for each thread.",
       .run = cliffless::bench::run},
      argc, argv);
}
