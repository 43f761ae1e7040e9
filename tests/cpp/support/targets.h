#pragma once

#include <string>
#include <vector>

#include "cliffless/conv.h"
#include "cpu/conv/candidates.h"

namespace cliffless::testing {

// A set of kernels to test, and the machine to plan them for.
struct Target {
  std::string name;
  ConvOptions options;
  const kernels::Table* table = nullptr;  // Null selects that of options.machine.isa.

  std::vector<ConvPlan> candidates(const ConvProblem& problem, ConvPass pass,
                                   const ConvStrides& strides) const;
  ConvPlan chosen(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides) const;

  Target with_threads(int threads) const;
  Target with_caches(Index l1_bytes, Index l2_bytes) const;
};

// Everything that this machine can run. Each test of results goes through this list.
std::vector<Target> targets();

}  // namespace cliffless::testing
