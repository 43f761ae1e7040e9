#pragma once

#include <vector>

#include "cliffless/conv.h"
#include "cpu/cost/rates.h"

namespace cliffless::bench {

// The candidates of one row. Their estimates must follow the rates that the functions below get.
struct Sample {
  std::vector<ConvPlan> plans;
  std::vector<int> workers;
  std::vector<double> seconds;  // Measured, on those workers.
};

struct Quality {
  double regret;       // The chosen plans' time over the best ones', in geometric mean.
  double share_close;  // Of rows with a regret of at most 1.1.
  double error;        // The factor between the chosen plans' estimates and times, likewise.
};

Quality judge(const std::vector<Sample>& samples, const cost::Rates& rates);

// Moves the rates to where they choose well and estimate well, but no further than they must.
void solve(const std::vector<Sample>& samples, cost::Rates& rates);

}  // namespace cliffless::bench
