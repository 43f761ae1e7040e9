#pragma once

#include <array>
#include <cstdint>

#include "support/rig.h"

namespace cliffless::testing {

inline constexpr std::array kPasses = {ConvPass::kForward, ConvPass::kGradInput,
                                       ConvPass::kGradWeight, ConvPass::kGradBias};

inline constexpr std::array<Call, 5> kCalls = {{{ConvPass::kForward, false},
                                                {ConvPass::kForward, true},
                                                {ConvPass::kGradInput},
                                                {ConvPass::kGradWeight},
                                                {ConvPass::kGradBias}}};

enum class Depth : std::uint8_t {
  kChosenOnIntegers,  // The chosen plan at one placement, on integers; Winograd on reals too.
  kChosen,            // Also on reals, so that it meets a guard page at each end.
  kEveryCandidate,    // Each candidate, and also once unaligned.
};

// What to run a shape on.
struct Coverage {
  Depth depth = Depth::kEveryCandidate;
  std::vector<Layout> layouts;  // Empty for both dense layouts.
  std::vector<Target> targets = testing::targets();
  Executor* executor = nullptr;
};

// How many runs were compared, by algorithm.
struct Tally {
  int direct = 0;
  int winograd = 0;
  int handed_over = 0;  // By Winograd, on integers.
  int bands = 0;        // Among the direct ones.
};

// Compares each call with the reference: it must be exact on integers, and close on reals.
Tally check_against_reference(const Shape& shape, const Coverage& coverage = {});

}  // namespace cliffless::testing
