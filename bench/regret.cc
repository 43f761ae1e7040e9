#include <algorithm>
#include <cstdio>

#include "support/candidates.h"
#include "support/peak.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

constexpr double kAllowedRegret = 1.1;
constexpr double kTargetShareOfRows = 0.9;

void run(const Options& options) {
  std::ofstream csv = open_candidates_csv(options.csv);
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
    for (std::size_t i = 0; options.verbose && i < plans.size(); ++i) {
      std::printf("  %c estimate %9.3f  measured %9.3f %4.0f%%  %s\n",
                  seconds[i] == best ? '*' : ' ', plans[i].estimated_seconds() * 1e3,
                  seconds[i] * 1e3, 100 * seconds_at_peak / seconds[i],
                  plans[i].describe().c_str());
    }
    write_candidates(csv, row, plans, seconds);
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
