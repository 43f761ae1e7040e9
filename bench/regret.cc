#include <algorithm>
#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "cpu/conv/candidates.h"
#include "support/harness.h"
#include "support/layer.h"
#include "support/peak.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

constexpr double kAllowedRegret = 1.1;
constexpr double kTargetShareOfRows = 0.9;
// A candidate this far behind after one turn cannot win, and takes no more turns.
constexpr double kHopeless = 1.6;
// Short, because there are many candidates.
constexpr double kTurnSeconds = 0.003;

std::vector<double> time_candidates(const Row& row, const std::vector<ConvPlan>& plans,
                                    int rounds) {
  Layer layer(row.problem, row.pass);
  std::vector<Work> entries;
  for (const ConvPlan& plan : plans) {
    layer.reserve_workspace(plan.workspace_bytes());
    entries.emplace_back([&layer, &plan] { layer.run(plan); });
  }
  std::vector<double> seconds = race(entries, 1, kTurnSeconds);
  const double best = *std::min_element(seconds.begin(), seconds.end());
  for (int round = 1; round < rounds; ++round) {
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (i > 0 && seconds[i] > kHopeless * best) continue;
      seconds[i] = std::min(seconds[i], race({entries[i]}, 1, kTurnSeconds)[0]);
    }
  }
  return seconds;
}

std::ofstream open_csv(const std::string& path) {
  if (path.empty()) return {};
  std::ofstream csv(path);
  if (!csv) throw std::runtime_error("cannot write " + path);
  csv << "name,pass,layout,candidate,estimated_ms,measured_ms,share_of_peak,direct,tasks,"
         "workspace_bytes,plan\n";
  return csv;
}

void run(const Options& options) {
  std::ofstream csv = open_csv(options.csv);
  const double peak = measure_peak_flops(Machine::current().isa);
  std::printf("peak %.1f GFLOP/s; shares of it count direct FLOPs, so Winograd may pass 100%%\n",
              peak / 1e9);
  std::printf("%-48s %11s %10s %6s %10s %7s\n", "", "estimate_ms", "chosen_ms", "peak", "best_ms",
              "regret");
  std::vector<double> regrets;
  for (const Row& row : options.rows) {
    const std::vector<ConvPlan> plans =
        ConvPlanner::candidates(row.problem, row.pass, row.strides(), {});
    const std::vector<double> seconds = time_candidates(row, plans, options.rounds);
    const double best = *std::min_element(seconds.begin(), seconds.end());
    const double seconds_at_peak = row.problem.flops() / peak;
    regrets.push_back(seconds[0] / best);
    std::printf("%-48s %11.3f %10.3f %5.0f%% %10.3f %7.2f%s\n", row.label().c_str(),
                plans[0].estimated_seconds() * 1e3, seconds[0] * 1e3,
                100 * seconds_at_peak / seconds[0], best * 1e3, regrets.back(),
                regrets.back() > kAllowedRegret ? " !" : "");
    for (std::size_t i = 0; i < plans.size(); ++i) {
      const ConvPlan& plan = plans[i];
      if (options.verbose) {
        std::printf("  %c estimate %9.3f  measured %9.3f %4.0f%%  %s\n",
                    seconds[i] == best ? '*' : ' ', plan.estimated_seconds() * 1e3,
                    seconds[i] * 1e3, 100 * seconds_at_peak / seconds[i], plan.describe().c_str());
      }
      if (csv.is_open()) {
        csv << row.layer << ',' << to_string(row.pass) << ',' << row.layout() << ',' << i << ','
            << plan.estimated_seconds() * 1e3 << ',' << seconds[i] * 1e3 << ','
            << seconds_at_peak / seconds[i] << ',' << plan.is_direct() << ','
            << ConvPlanner::tasks(plan) << ',' << plan.workspace_bytes() << ",\"" << plan.describe()
            << '"' << std::endl;
      }
    }
  }
  const auto close = std::count_if(regrets.begin(), regrets.end(),
                                   [](double regret) { return regret <= kAllowedRegret; });
  const double share = static_cast<double>(close) / static_cast<double>(regrets.size());
  std::printf(
      "regret: geomean %.3f, worst %.2f; within %.1f on %.0f%% of %zu rows (target %.0f%%: %s)\n",
      geomean(regrets), *std::max_element(regrets.begin(), regrets.end()), kAllowedRegret,
      100 * share, regrets.size(), 100 * kTargetShareOfRows, verdict(share >= kTargetShareOfRows));
}

}  // namespace
}  // namespace cliffless::bench

int main(int argc, char** argv) {
  return cliffless::bench::run_main(
      {.summary = "The planner's regret: the chosen plan's time over the best candidate's.",
       .run = cliffless::bench::run,
       .reports_details = true},
      argc, argv);
}
