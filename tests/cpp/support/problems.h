#pragma once

#include "cliffless/conv.h"
#include "support/random.h"

namespace cliffless::testing {

// Roughly what a problem costs to test, in multiply-adds, with a charge for each element moved.
double test_cost(const ConvProblem& problem);

// The same for every candidate. Some multiply the padding of an input gradient too, which is nearly
// all of their work where the kernel is as large as the input.
double padded_test_cost(const ConvProblem& problem);

// Shrinks the batch, then the input, then the channels, then the kernel, until the cost is met or
// nothing is left to shrink. Keeps the stride, dilation and padding.
ConvProblem scaled_down(ConvProblem problem, double max_cost,
                        double (*cost)(const ConvProblem&) = padded_test_cost);

// Any valid problem, with a lean towards the families that have kernels of their own.
ConvProblem random_problem(Random& random, double max_cost);

// An image with many groups, each narrower than a vector.
ConvProblem random_band_problem(Random& random, double max_cost);

// A problem for which the planner should weigh Winograd.
ConvProblem random_winograd_problem(Random& random, double max_cost);

}  // namespace cliffless::testing
