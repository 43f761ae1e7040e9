#pragma once

#include <cstdint>

#include "cliffless/rnn.h"

namespace cliffless {

namespace kernels {
struct Table;
}

// Makes plans. Tests call it to choose the kernels.
struct RnnPlanner {
  // How workers share the time loop. It never changes the result.
  enum class Split : std::uint8_t {
    kBest,
    kSamples,  // Each takes a direction and some samples through all steps.
    kUnits,    // All take each step together, each with some hidden units.
  };

  // `table` replaces the kernels of the machine's instruction set. Unless `split` is kBest, all the
  // machine's threads are used however small the problem is.
  static RnnPlan plan(const RnnProblem& problem, const Machine& machine, Split split,
                      const kernels::Table* table = nullptr);
};

}  // namespace cliffless
