#include "support/candidates.h"

#include <algorithm>
#include <stdexcept>

#include "support/layer.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

// A candidate this far behind after two turns cannot win, and takes no more. One turn alone may
// meet cold caches, or a worker that is still waking.
constexpr double kHopeless = 1.6;
// Short, because there are many candidates.
constexpr double kTurnSeconds = 0.003;

}  // namespace

std::vector<double> time_candidates(const Row& row, const std::vector<ConvPlan>& plans,
                                    int rounds) {
  Layer layer(row.problem, row.pass);
  std::vector<Work> entries;
  for (const ConvPlan& plan : plans) {
    layer.reserve_workspace(plan.workspace_bytes());
    entries.emplace_back([&layer, &plan] { layer.run(plan); });
  }
  std::vector<double> seconds = race(entries, 2, kTurnSeconds);
  const double best = *std::min_element(seconds.begin(), seconds.end());
  for (int round = 2; round < rounds; ++round) {
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (i > 0 && seconds[i] > kHopeless * best) continue;
      seconds[i] = std::min(seconds[i], race({entries[i]}, 1, kTurnSeconds)[0]);
    }
  }
  return seconds;
}

std::ofstream open_candidates_csv(const std::string& path) {
  if (path.empty()) return {};
  std::ofstream csv(path);
  if (!csv) throw std::runtime_error("cannot write " + path);
  csv << "name,problem,pass,layout,candidate,estimated_ms,measured_ms,tasks,workspace_bytes,plan\n";
  return csv;
}

void write_candidates(std::ofstream& csv, const Row& row, const std::vector<ConvPlan>& plans,
                      const std::vector<double>& seconds) {
  for (std::size_t i = 0; i < plans.size(); ++i) {
    const ConvPlan& plan = plans[i];
    csv << row.layer << ',' << row.problem.to_string() << ',' << to_string(row.pass) << ','
        << row.layout() << ',' << i << ',' << plan.estimated_seconds() * 1e3 << ','
        << seconds[i] * 1e3 << ',' << ConvPlanner::tasks(plan) << ',' << plan.workspace_bytes()
        << ",\"" << plan.describe() << '"' << std::endl;
  }
}

}  // namespace cliffless::bench
