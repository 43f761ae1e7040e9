// An output depends on its receptive field alone, also where Winograd mixes it with its neighbours.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "support/check.h"
#include "support/problems.h"

namespace cliffless::testing {
namespace {

constexpr double kPromisedShare = 1e-3;
constexpr double kBiasRounding = 1.2e-7;

using PlanCheck = std::function<void(Rig& rig, const Target& target, const ConvPlan& plan)>;

// Calls visit(the channels of a pixel, its sample and position) for each pixel.
template <class Visit>
void for_each_pixel(Array<float>& array, const Visit& visit) {
  const Dims strides = array_strides(array.shape);
  for (Index at = 0; at < std::ssize(array.values); at += array.shape[1]) {
    Dims position = array.shape;
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      position[axis] = at / strides[axis] % array.shape[axis];
    }
    visit(std::span(array.values).subspan(at, array.shape[1]), position);
  }
}

// Scales a random block of each sample, or all else.
void scale_block(Array<float>& array, float factor, Random& random) {
  Dims begin = array.shape;
  Dims end = array.shape;
  for (std::size_t axis = 2; axis < begin.size(); ++axis) {
    begin[axis] = random.between(0, array.shape[axis] - 1);
    end[axis] = random.between(begin[axis] + 1, array.shape[axis]);
  }
  const bool scales_inside = random.chance(0.5);
  for_each_pixel(array, [&](std::span<float> channels, const Dims& position) {
    bool is_inside = true;
    for (std::size_t axis = 2; axis < begin.size(); ++axis) {
      is_inside &= position[axis] >= begin[axis] && position[axis] < end[axis];
    }
    if (is_inside != scales_inside) return;
    for (float& value : channels) value *= factor;
  });
}

void plant_outliers(Array<float>& array, Random& random) {
  for (int i = 0; i < 5; ++i) {
    array.values[random.between(0, std::ssize(array.values) - 1)] =
        random.one_of({30.F, -1e3F, 1e9F, -1e20F});
  }
}

void spoil_activations(Operands& operands, Random& random) {
  for (Array<float>* array : {&operands.input, &operands.output}) {
    scale_block(*array, random.one_of({0.F, 0.F, 1e-6F, 0.04F, 1e5F}), random);
    if (random.chance(0.5)) plant_outliers(*array, random);
  }
}

void for_each_case(const std::string& family, int cases,
                   const std::function<void(const Shape&, Operands&, Random&)>& check) {
  for (int i = 0; i < case_count(cases) && !has_failed_enough(); ++i) {
    const std::string name = family + "/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    const Shape shape{name, random_winograd_problem(random, 3e6)};
    Operands operands = random_operands(shape.problem, DataKind::kReals, random);
    check(shape, operands, random);
  }
}

// Returns how many Winograd plans there were.
int for_each_winograd(const Shape& shape, const Call& call, const Operands& operands,
                      const PlanCheck& check) {
  int count = 0;
  for (const Layout& layout : dense_layouts(shape.problem)) {
    Rig rig(shape, call, layout, operands, Placement::kAtEnd);
    for (const Target& target : targets()) {
      for (const ConvPlan& plan : rig.candidates(target)) {
        if (plan.is_direct()) continue;
        ++count;
        check(rig, target, plan);
      }
    }
  }
  return count;
}

std::string first_beyond(const Array<float>& actual, const Array<double>& expected,
                         const std::function<double(std::size_t)>& bound) {
  for (std::size_t i = 0; i < actual.values.size(); ++i) {
    if (std::abs(actual.values[i] - expected.values[i]) <= bound(i)) continue;
    // Two outliers may meet in a product that no float holds.
    if (std::isinf(actual.values[i]) &&
        actual.values[i] == static_cast<float>(expected.values[i])) {
      continue;
    }
    return ::testing::PrintToString(std::array{actual.values[i] * 1.0, expected.values[i]}) +
           " differ by more than " + ::testing::PrintToString(bound(i)) + " at " +
           std::to_string(i);
  }
  return "";
}

// Each value of an activation becomes the largest magnitude in its pixel, and each weight its own.
// The field's largest magnitude times the L1 norm is at least what the reference then gives.
Operands magnitudes_of(Operands operands) {
  for (float& weight : operands.weight.values) weight = std::abs(weight);
  for (Array<float>* array : {&operands.input, &operands.output}) {
    for_each_pixel(*array, [](std::span<float> channels, const Dims&) {
      float largest = 0;
      for (const float value : channels) largest = std::max(largest, std::abs(value));
      std::ranges::fill(channels, largest);
    });
  }
  return operands;
}

TEST(ReceptiveField, BoundsTheErrorBesideZerosAndOutliers) {
  int plans = 0;
  for_each_case("field", 40, [&](const Shape& shape, Operands& operands, Random& random) {
    spoil_activations(operands, random);
    const Expected expected = reference(shape.problem, operands);
    const Expected scale = reference(shape.problem, magnitudes_of(operands));
    for (const Call& call : {kCalls[0], kCalls[1], kCalls[2], kCalls[3]}) {
      const Answer answer(call, operands, expected);
      const Answer scales({call.pass}, operands, scale);
      const auto bound = [&](std::size_t i) {
        const double field = scales.values().values[i];
        const double rounding = kBiasRounding * std::abs(answer.values().values[i]);
        return field == 0 ? 0 : kPromisedShare * field + rounding;
      };
      plans += for_each_winograd(
          shape, call, operands, [&](Rig& rig, const Target& target, const ConvPlan& plan) {
            rig.expect_no(first_beyond(rig.run(target, plan), answer.values(), bound));
          });
    }
  });
  EXPECT_GE(plans, selected_cases());
}

// The worst case for the transform: one product makes an output, and all around is as large as the
// guard lets pass.
TEST(ReceptiveField, BoundsTheErrorOfAFilterWithOneWeight) {
  for_each_case("one_weight", 20, [](const Shape& shape, Operands& operands, Random& random) {
    for (float& weight : operands.weight.values) weight *= 1e-9F;
    operands.weight.values[random.between(0, std::ssize(operands.weight.values) - 1)] = 0.7F;
    for_each_pixel(operands.input, [&](std::span<float> channels, const Dims&) {
      const float size = random.chance(0.3) ? 30 : 1;
      for (float& value : channels) value = std::copysign(size, value) * (1 + value / 32);
    });
    const Answer answer({ConvPass::kForward}, operands, reference(shape.problem, operands));
    for_each_winograd(shape, {ConvPass::kForward}, operands,
                      [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                        rig.expect_no(first_beyond(rig.run(target, plan), answer.values(),
                                                   [](auto) { return kPromisedShare * 0.7; }));
                      });
  });
}

TEST(ReceptiveField, ExcludesWhatAMaskedLossIgnores) {
  for_each_case("ignored", 20, [](const Shape& shape, Operands& operands, Random& random) {
    scale_block(operands.output, 0, random);
    // The inputs that get no gradient are those that no counted output reads.
    const Expected reached = reference(shape.problem, magnitudes_of(operands));
    const Answer answer({ConvPass::kGradWeight}, operands, reference(shape.problem, operands));
    for (std::size_t i = 0; i < operands.input.values.size(); ++i) {
      if (reached.input.values[i] == 0 && i % 3 == 0) operands.input.values[i] = -1e9F;
    }
    for_each_winograd(shape, {ConvPass::kGradWeight}, operands,
                      [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                        rig.expect_no(answer.check_close(rig.run(target, plan)));
                      });
  });
}

TEST(ReceptiveField, OfAChannelThatIsZeroButInACornerGivesExactZeros) {
  for_each_case("corner", 20, [](const Shape& shape, Operands& operands, Random& random) {
    Array<float>& array = random.chance(0.5) ? operands.input : operands.output;
    const Index channels = array.shape[1];
    for (Index i = channels + random.between(0, channels - 1); i < std::ssize(array.values);
         i += channels) {
      array.values[i] = 0;
    }
    const Answer answer({ConvPass::kGradWeight}, operands, reference(shape.problem, operands));
    const auto bound = [&](std::size_t i) { return answer.values().values[i] == 0 ? 0 : HUGE_VAL; };
    for_each_winograd(shape, {ConvPass::kGradWeight}, operands,
                      [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                        const Array<float> actual = rig.run(target, plan);
                        rig.expect_no(first_beyond(actual, answer.values(), bound));
                        rig.expect_no(answer.check_close(actual));
                      });
  });
}

// Expects the same bits from both sets of operands wherever the reference gives the same values.
void expect_unmoved(const Shape& shape, ConvPass pass, const Operands& before,
                    const Operands& after, const std::function<bool(Index)>& is_compared) {
  const Answer first({pass}, before, reference(shape.problem, before));
  const Answer second({pass}, after, reference(shape.problem, after));
  for_each_winograd(shape, {pass}, before,
                    [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                      rig.put(before);
                      const std::vector<float> expected = rig.run(target, plan).values;
                      rig.put(after);
                      const std::vector<float> actual = rig.run(target, plan).values;
                      for (Index i = 0; i < std::ssize(actual); ++i) {
                        if (first.values().values[i] == second.values().values[i] &&
                            is_compared(i) && actual[i] != expected[i]) {
                          return rig.expect_no("element " + std::to_string(i) + " moved");
                        }
                      }
                    });
}

TEST(ReceptiveField, LeavesOutATapThatIsZeroInEveryChannel) {
  for_each_case("masked", 20, [](const Shape& shape, Operands& operands, Random& random) {
    const Expected unmasked = reference(shape.problem, operands);
    const Index filter = std::ssize(operands.weight.values) / operands.weight.shape[0];
    for (Index i = 0; i < std::ssize(operands.weight.values); ++i) {
      if (i % filter >= filter - operands.weight.shape[1]) operands.weight.values[i] = 0;
    }
    // A tap that only ever falls on padding masks nothing.
    if (reference(shape.problem, operands).output.values == unmasked.output.values) return;
    Operands changed = operands;
    scale_block(changed.input, 1.7F, random);
    scale_block(changed.output, 1.7F, random);
    for (const ConvPass pass : {ConvPass::kForward, ConvPass::kGradInput}) {
      expect_unmoved(shape, pass, operands, changed, [](Index) { return true; });
    }
  });
}

TEST(ReceptiveField, EndsWithItsSample) {
  for_each_case("samples", 20, [](Shape shape, Operands& operands, Random& random) {
    shape.problem.batch = 2;
    operands = random_operands(shape.problem, DataKind::kReals, random);
    Operands changed = operands;
    for (Array<float>* array : {&changed.input, &changed.output}) {
      const Index last = std::ssize(array->values) / 2 - 1;
      array->values[random.between(0, last)] = random.one_of({NAN, INFINITY, 1e9F, 3e38F});
    }
    expect_unmoved(shape, ConvPass::kForward, operands, changed,
                   [&](Index i) { return 2 * i >= std::ssize(operands.output.values); });
    expect_unmoved(shape, ConvPass::kGradInput, operands, changed,
                   [&](Index i) { return 2 * i >= std::ssize(operands.input.values); });
  });
}

TEST(ReceptiveField, IsGuardedAlikeOnAnyThreads) {
  ThreadPool pool(3);
  for_each_case("guarded_bits", 12, [&](const Shape& shape, Operands& operands, Random& random) {
    spoil_activations(operands, random);
    if (random.chance(0.5)) operands.weight.values.back() = INFINITY;
    const Layout layout = dense_layouts(shape.problem)[random.between(0, 1)];
    for (const Call& call : {kCalls[1], kCalls[2], kCalls[3]}) {
      Rig rig(shape, call, layout, operands, Placement::kAtEnd);
      for (const Target& target : targets()) {
        const std::vector<ConvPlan> alone = rig.candidates(target.with_threads(1));
        const std::vector<ConvPlan> shared = rig.candidates(target.with_threads(64));
        for (std::size_t i = 0; i < alone.size(); ++i) {
          if (alone[i].is_direct()) continue;
          const std::vector<float> expected = rig.run(target, alone[i]).values;
          if (!std::ranges::equal(
                  rig.run(target, shared[i], &pool).values, expected,
                  [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); })) {
            rig.expect_no("differs from its bits on one thread");
          }
        }
      }
    }
  });
}

}  // namespace
}  // namespace cliffless::testing
