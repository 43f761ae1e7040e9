#pragma once

#include <vector>

#include "support/harness.h"

namespace cliffless::bench {

// Layers such as networks have, the same in every run. They keep the rates from suiting one list.
std::vector<Row> generated_rows();

// A share of the generated ones, which only judge the fit.
bool is_held_out(const Row& row);

}  // namespace cliffless::bench
