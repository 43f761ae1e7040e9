// What the driver promises of every schedule, whichever the planner would choose.

#include <gtest/gtest.h>

#include "cpu/conv/candidates.h"
#include "support/check.h"
#include "support/random.h"

namespace cliffless::testing {
namespace {

// Between them they reach each forward schedule, and sums that come in several parts.
constexpr std::array kRows = {
    "dense,conv,2,24,40,1,20x20,3x3,1x1,1x1,1x1,1x1",
    "deep,conv,1,700,24,1,6x6,3x3,1x1,1x1,1x1,1x1",
    "pointwise,conv,1,5000,20,1,3x3,1x1,1x1,1x1,0x0,0x0",
    "depthwise,conv,2,32,32,32,14x14,5x5,1x1,1x1,2x2,2x2",
    "head,conv,1,200,1,1,24x24,3x3,1x1,1x1,1x1,1x1",
    "volume,conv,1,16,16,1,8x8x8,3x3x3,1x1x1,1x1x1,1x1x1,1x1x1",
    "up,deconv,1,16,8,1,9x9,2x2,3x3,1x1,0x0,0x0",
};

std::vector<float> random_floats(Random& random, const Dims& shape) {
  std::vector<float> values(static_cast<std::size_t>(elements_of(shape)));
  for (float& value : values) value = static_cast<float>(random.fraction() - 0.5);
  return values;
}

// Anything that comes after the bias, such as an activation, must see the whole sum.
TEST(Epilogue, AddsTheBiasToTheFinishedSum) {
  for (const char* row : kRows) {
    const ConvProblem problem = parse_shape(row).problem;
    Random random(row);
    const std::vector<float> input = random_floats(random, problem.input_shape());
    const std::vector<float> weight = random_floats(random, problem.weight_shape());
    const std::vector<float> bias = random_floats(random, {problem.out_channels});
    for (const ConvStrides& strides :
         {ConvStrides::channels_first(problem), ConvStrides::channels_last(problem)}) {
      for (const ConvPlan& plan :
           ConvPlanner::candidates(problem, ConvPass::kForward, strides, {})) {
        const auto run = [&](const ConstTensor& offsets) {
          std::vector<float> output(static_cast<std::size_t>(elements_of(problem.output_shape())));
          std::vector<std::byte> workspace(plan.workspace_bytes());
          plan.forward({input.data(), problem.input_shape(), strides.input},
                       {weight.data(), problem.weight_shape(), strides.weight}, offsets,
                       {output.data(), problem.output_shape(), strides.output}, {workspace});
          return output;
        };
        std::vector<float> expected = run({});
        for (Index i = 0; i < std::ssize(expected); ++i) {
          expected[i] += bias[i / strides.output[1] % problem.out_channels];
        }
        EXPECT_TRUE(run({bias.data(), {problem.out_channels}, {1}}) == expected)
            << row << " | " << plan.describe();
      }
    }
  }
}

}  // namespace
}  // namespace cliffless::testing
