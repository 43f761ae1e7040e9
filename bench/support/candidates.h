#pragma once

#include <fstream>
#include <vector>

#include "cpu/conv/candidates.h"
#include "support/harness.h"

namespace cliffless::bench {

// The best time of each of a row's plans. Those far behind take fewer turns.
std::vector<double> time_candidates(const Row& row, const std::vector<ConvPlan>& plans, int rounds);

// Without a path, the stream takes nothing.
std::ofstream open_candidates_csv(const std::string& path);
void write_candidates(std::ofstream& csv, const Row& row, const std::vector<ConvPlan>& plans,
                      const std::vector<double>& seconds);

}  // namespace cliffless::bench
