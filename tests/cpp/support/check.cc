#include "support/check.h"

#include <gtest/gtest.h>

namespace cliffless::testing {
namespace {

struct Round {
  DataKind data;
  Placement placement;
};

std::vector<Round> rounds_for(Depth depth, Random& random) {
  const bool integers_first = random.chance(0.5);
  std::vector<Round> rounds = {
      {DataKind::kIntegers, integers_first ? Placement::kAtStart : Placement::kAtEnd},
      {DataKind::kReals, integers_first ? Placement::kAtEnd : Placement::kAtStart},
      {DataKind::kIntegers, Placement::kUnaligned}};
  rounds.resize(depth == Depth::kChosenOnIntegers ? 1 : depth == Depth::kChosen ? 2 : 3);
  return rounds;
}

void check_geometry(const Shape& shape, const Operands& operands, const Expected& expected) {
  const ConvProblem& problem = shape.problem;
  EXPECT_TRUE(problem.input_shape() == operands.input.shape) << to_row(shape);
  EXPECT_TRUE(problem.weight_shape() == operands.weight.shape) << to_row(shape);
  EXPECT_TRUE(problem.output_shape() == operands.output.shape) << to_row(shape);
  EXPECT_EQ(problem.flops(), 2 * expected.products) << to_row(shape);
}

void check_round(const Shape& shape, const Coverage& coverage, const Round& round, Random& random,
                 Tally& tally) {
  Operands operands = random_operands(shape.problem, round.data, random);
  for (const Layout& layout : coverage.layouts) broadcast(layout, operands);
  const Expected expected = reference(shape.problem, operands);
  check_geometry(shape, operands, expected);
  for (const Call& call : kCalls) {
    const Answer answer(call, operands, expected);
    for (const Layout& layout : coverage.layouts) {
      Rig rig(shape, call, layout, operands, round.placement);
      for (const Target& target : coverage.targets) {
        const std::vector<ConvPlan> plans = coverage.depth == Depth::kEveryCandidate
                                                ? rig.candidates(target)
                                                : std::vector{rig.chosen(target)};
        EXPECT_FALSE(plans.empty()) << to_row(shape) << " | " << to_string(call.pass);
        for (const ConvPlan& plan : plans) {
          const Array<float> actual = rig.run(target, plan, coverage.executor);
          const bool exact = round.data == DataKind::kIntegers;
          rig.expect_no(exact ? answer.check_exact(actual) : answer.check_close(actual));
          ++(plan.is_direct() ? tally.direct : exact ? tally.handed_over : tally.winograd);
          if (plan.describe().find("bands") != std::string::npos) ++tally.bands;
        }
      }
    }
  }
}

}  // namespace

Tally check_against_reference(const Shape& shape, const Coverage& coverage) {
  Tally tally;
  Random random("data " + shape.name);
  try {
    Coverage filled = coverage;
    if (filled.layouts.empty()) filled.layouts = dense_layouts(shape.problem);
    for (const Round& round : rounds_for(coverage.depth, random)) {
      // One round's failures say enough about a shape.
      const int failures = failure_count();
      if (has_failed_enough()) break;
      check_round(shape, filled, round, random, tally);
      if (failure_count() > failures) break;
    }
    if (coverage.depth == Depth::kChosenOnIntegers && tally.handed_over > 0) {
      check_round(shape, filled, {DataKind::kReals, Placement::kAtEnd}, random, tally);
    }
  } catch (const Error& error) {
    ADD_FAILURE() << to_row(shape) << " | planning threw " << error.what();
  }
  return tally;
}

}  // namespace cliffless::testing
