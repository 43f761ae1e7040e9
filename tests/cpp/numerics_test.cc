// The promises on long sums, NaN and Inf, subnormals and the floating-point mode.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "support/check.h"
#include "support/float_mode.h"
#include "support/problems.h"

namespace cliffless::testing {
namespace {

// One of each family that has kernels of its own.
constexpr std::array kFamilies = {
    "dense,conv,2,32,24,1,11x13,3x3,1x1,1x1,1x1,1x1",
    "pointwise,conv,2,19,21,1,9x9,1x1,1x1,1x1,0x0,0x0",
    "volume,conv,1,16,16,1,5x6x7,3x3x3,1x1x1,1x1x1,1x1x1,1x1x1",
    "stem,conv,2,3,17,1,15x21,5x5,2x2,1x1,2x2,2x2",
    "head,conv,2,20,1,1,9x35,3x3,1x1,1x1,1x1,1x1",
    "grouped,conv,2,40,40,10,9x18,3x3,1x1,1x1,1x1,1x1",
    "depthwise,conv,2,19,19,19,12x21,7x7,1x1,1x1,3x3,3x3",
    "causal,conv,2,18,18,18,70,4,1,1,3,0",
    "transposed,deconv,2,17,9,1,6x7,4x4,2x2,1x1,1x1,1x1",
};

using PlanCheck = std::function<void(Rig& rig, const Target& target, const ConvPlan& plan)>;

void for_each_candidate(const Shape& shape, ConvPass pass, const Operands& operands,
                        const PlanCheck& check) {
  for (const Layout& layout : dense_layouts(shape.problem)) {
    Rig rig(shape, {pass}, layout, operands, Placement::kAtEnd);
    for (const Target& target : targets()) {
      for (const ConvPlan& plan : rig.candidates(target)) check(rig, target, plan);
    }
  }
}

// One running float32 sum passes 1e-5 at about 300,000 terms.
TEST(LongSums, StayAccurate) {
  struct Case {
    std::string_view row;
    ConvPass pass;
  };
  for (const auto& [row, pass] : std::initializer_list<Case>{
           {"images,conv,250,2,3,1,64x64,2x2,1x1,1x1,0x0,0x0", ConvPass::kGradWeight},
           {"plane,conv,1,4,4,4,1000x1000,1x3,1x1,1x1,0x1,0x1", ConvPass::kGradWeight},
           {"bands,conv,1,32,32,32,600x600,2x1,1x1,1x1,0x0,0x0", ConvPass::kGradWeight},
           {"row,conv,1,1,2,1,2000000,3,1,1,1,1", ConvPass::kGradWeight},
           {"batch,conv,1000000,3,2,1,1,1,1,1,0,0", ConvPass::kGradWeight},
           {"bias,conv,2,1,3,1,1000x1000,1x1,1x1,1x1,0x0,0x0", ConvPass::kGradBias},
           {"volume,conv,1,1,8,1,98x98x98,96x96x96,1x1x1,1x1x1,0x0x0,0x0x0", ConvPass::kForward},
           {"filter,conv,1,1,2,1,1000020,1000000,1,1,0,0", ConvPass::kForward},
           {"inputs,conv,1,8192,8,1,4x4,3x3,1x1,1x1,1x1,1x1", ConvPass::kForward},
           {"outputs,conv,1,8,8192,1,4x4,3x3,1x1,1x1,1x1,1x1", ConvPass::kGradInput},
           {"winograd,conv,64,16,16,1,96x96,3x3,1x1,1x1,1x1,1x1", ConvPass::kGradWeight}}) {
    const Shape shape = parse_shape(row);
    if (!is_selected(shape.name, test_cost(shape.problem) < 1e9 ? 1 : 0)) continue;
    Random random(shape.name);
    const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
    const Answer answer({pass}, operands, reference(shape.problem, operands));
    for_each_candidate(shape, pass, operands,
                       [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                         rig.expect_no(answer.check_close(rig.run(target, plan)));
                       });
  }
}

// One running float32 sum of equal terms passes 1e-5 at about 800.
TEST(LongSums, OfBroadcastOperandsStayAccurate) {
  const Shape shape = parse_shape("equal,conv,9,200,2,1,24x24,5x5,1x1,1x1,2x2,2x2");
  Layout layout = dense_layouts(shape.problem).front();
  layout.read = {{0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, 0}};
  check_against_reference(shape, {.layouts = {layout}});
}

// Spoils one value of `spoiled`, and expects just what the reference gives.
void check_containment(const Shape& shape, Array<float> Operands::* spoiled, Random& random) {
  Operands operands = random_operands(shape.problem, DataKind::kReals, random);
  std::vector<float>& values = (operands.*spoiled).values;
  const Index last = std::ssize(values) - 1;
  const Index index =
      random.one_of<Index>({0, last, random.between(0, last), random.between(0, last)});
  values[index] = random.one_of({NAN, INFINITY, -INFINITY});
  const Expected expected = reference(shape.problem, operands);
  const bool is_input = spoiled == &Operands::input;

  for (const ConvPass pass : kPasses) {
    const bool is_read = pass == ConvPass::kGradWeight || is_input == (pass == ConvPass::kForward);
    if (!is_read) continue;
    const Answer answer({pass}, operands, expected);
    // A value on the side that is not padded meets padding at some taps of its own filter. Those
    // products may be skipped, or be the NaN that zero times it is.
    const bool meets_padding =
        pass == ConvPass::kGradWeight && is_input == shape.problem.transposed;
    const Index filter_size = std::ssize(operands.weight.values) / operands.weight.shape[0];
    const Index filter = index % operands.weight.shape[0] * filter_size;
    for_each_candidate(shape, pass, operands,
                       [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                         Array<float> actual = rig.run(target, plan);
                         for (Index i = filter; meets_padding && i < filter + filter_size; ++i) {
                           const auto wanted = static_cast<float>(answer.values().values[i]);
                           if (std::isnan(actual.values[i]) && std::isfinite(wanted))
                             actual.values[i] = wanted;
                         }
                         const std::string fault = answer.check_close(actual);
                         if (fault.empty()) return;
                         rig.expect_no(std::to_string(values[index]) + " in the " +
                                       (is_input ? "input" : "output gradient") + ": " + fault);
                       });
  }
}

TEST(NonFinite, ReachesOnlyItsReceptiveField) {
  for (int i = 0; i < case_count(400) && !has_failed_enough(); ++i) {
    const std::string name = "nonfinite/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    const Shape shape{name, i % 4 == 0   ? parse_shape(kFamilies[i / 4 % kFamilies.size()]).problem
                            : i % 8 == 1 ? random_winograd_problem(random, 3e6)
                                         : random_problem(random, 5e5)};
    check_containment(shape, &Operands::input, random);
    check_containment(shape, &Operands::output, random);
  }
}

TEST(NonFinite, StaysInItsGroupAndRowsOfABand) {
  for (int i = 0; i < case_count(60) && !has_failed_enough(); ++i) {
    const std::string name = "nonfinite_bands/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    const Shape shape{name, random_band_problem(random, 5e5)};
    check_containment(shape, &Operands::input, random);
    check_containment(shape, &Operands::output, random);
  }
}

TEST(NonFinite, ACausalLayerIgnoresTheFutureToTheBit) {
  for (const std::string_view row :
       {"dense,conv,1,32,32,1,90,3,1,1,2,0", "dilated,conv,1,16,16,1,90,3,1,4,8,0",
        "depthwise,conv,1,20,20,20,90,4,1,1,3,0"}) {
    const Shape shape = parse_shape(row);
    Random random(shape.name);
    const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
    const Index past = 45 * shape.problem.in_channels;
    Operands changed = operands;
    std::fill(changed.input.values.begin() + past, changed.input.values.end(), 1e6F);
    for_each_candidate(shape, ConvPass::kForward, operands,
                       [&](Rig& rig, const Target& target, const ConvPlan& plan) {
                         rig.put(operands);
                         const std::vector<float> before = rig.run(target, plan).values;
                         rig.put(changed);
                         const std::vector<float> after = rig.run(target, plan).values;
                         if (!std::equal(before.begin(), before.begin() + past, after.begin())) {
                           rig.expect_no("a later input changed an earlier output");
                         }
                       });
  }
}

// Scales the two operands of a pass, and expects zeros from each thread of a pool.
void expect_flushed(float first_scale, float second_scale) {
  ThreadPool pool(2);
  for (const std::string_view row : kFamilies) {
    const Shape shape = parse_shape(row);
    Random random(shape.name);
    for (const ConvPass pass : {ConvPass::kForward, ConvPass::kGradInput, ConvPass::kGradWeight}) {
      Operands operands = random_operands(shape.problem, DataKind::kReals, random);
      Array<float>& first = pass == ConvPass::kGradInput ? operands.output : operands.input;
      Array<float>& second = pass == ConvPass::kGradWeight ? operands.output : operands.weight;
      for (float& value : first.values) value *= first_scale;
      for (float& value : second.values) value *= second_scale;
      for_each_candidate(
          shape, pass, operands, [&](Rig& rig, const Target& target, const ConvPlan& plan) {
            const std::vector<float> actual = rig.run(target, plan, &pool).values;
            if (std::count(actual.begin(), actual.end(), 0.0F) != std::ssize(actual)) {
              rig.expect_no("subnormals were not flushed");
            }
          });
    }
  }
}

TEST(Subnormals, InAnOperandCountAsZero) {
  expect_flushed(1e-39F, 1e20F);
  expect_flushed(1e20F, 1e-39F);
}

TEST(Subnormals, InAResultBecomeZero) { expect_flushed(1e-21F, 1e-21F); }

TEST(FloatMode, IsRestoredOnTheCallerAndOnBorrowedThreads) {
  const Shape shape = parse_shape("mode,conv,4,32,32,1,24x24,3x3,1x1,1x1,1x1,1x1");
  Random random(shape.name);
  const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
  const std::uint64_t usual = float_mode();
  WatchfulExecutor host;
  for (const ConvPass pass : kPasses) {
    Rig rig(shape, {pass}, dense_layouts(shape.problem).front(), operands, Placement::kAtEnd);
    for (const int threads : {1, 3}) {
      const Target target = targets().front().with_threads(threads);
      for (const ConvPlan& plan : rig.candidates(target)) {
        for (const std::uint64_t mode : callers_float_modes()) {
          set_float_mode(mode);
          rig.run(target, plan, &host);
          const std::uint64_t after = float_mode();
          set_float_mode(usual);
          if (after != mode) rig.expect_no("changed the caller's floating-point mode");
        }
      }
    }
  }
  EXPECT_GT(host.kept, 0);
  EXPECT_EQ(host.changed, 0);
}

}  // namespace
}  // namespace cliffless::testing
