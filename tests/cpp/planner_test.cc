// What can be said of plans without running them, also for machines other than this one.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/conv/candidates.h"
#include "support/check.h"
#include "support/simulation.h"

namespace cliffless::testing {
namespace {

constexpr double kMegabyte = 1 << 20;
constexpr double kWorkspacePerThread = 16 * kMegabyte;

constexpr std::array<Machine, 4> kMachines = {{
    {Isa::kAvx512, 48 << 10, 2 << 20, 256 << 20, 64},
    {Isa::kAvx2, 32 << 10, 512 << 10, 32 << 20, 64},
    {Isa::kNeon, 64 << 10, 1 << 20, 32 << 20, 64},
    {Isa::kBaseline, 32 << 10, 256 << 10, 8 << 20, 64},
}};

std::vector<Shape> speed_shapes() { return read_shapes(source_root() / "bench" / "speed.csv"); }

// One planning question.
struct Question {
  Shape shape;
  ConvPass pass;
  bool channels_last;
  ConvOptions options;

  ConvStrides strides() const { return dense_layouts(shape.problem)[channels_last].read; }
  ConvPlan plan() const { return {shape.problem, pass, strides(), options}; }
  std::vector<ConvPlan> candidates() const {
    return ConvPlanner::candidates(shape.problem, pass, strides(), options);
  }
  std::string line(const ConvPlan& plan) const {
    return to_row(shape) + " | " + std::string(to_string(pass)) +
           (channels_last ? " | channels-last | " : " | channels-first | ") +
           std::string(to_string(options.machine.isa)) + " threads " +
           std::to_string(options.machine.threads) + " | " + plan.describe();
  }
};

void for_each_question(const std::vector<Shape>& shapes, const std::function<void(Question)>& ask) {
  for (const Shape& shape : shapes) {
    for (const ConvPass pass : kPasses) {
      for (const bool channels_last : {false, true}) {
        for (const Machine& machine : kMachines) {
          if (!has_failed_enough()) ask({shape, pass, channels_last, {machine}});
        }
      }
    }
  }
}

// The room that a pass may take beside that of its threads.
double shared_allowance(const ConvProblem& problem, ConvPass pass) {
  // Winograd widens a 3×3×3 filter to 6×6×6, and packing rounds channels up to whole vectors.
  constexpr double kPackingGrowth = 8;
  constexpr double kLanes = 16;
  // The most copies of a gradient that its partial sums may take.
  constexpr double kSplits = 64;
  const Dims weight = problem.weight_shape();
  double floats = static_cast<double>(elements_of(weight));
  if (pass == ConvPass::kGradBias) floats = static_cast<double>(problem.out_channels);
  const Index narrowest = std::min(problem.in_channels, problem.out_channels) / problem.groups;
  const double rounding =
      std::ceil(static_cast<double>(narrowest) / kLanes) * kLanes / static_cast<double>(narrowest);
  const double packed = sizeof(float) * floats * kPackingGrowth * rounding;
  const bool sums = pass == ConvPass::kGradWeight || pass == ConvPass::kGradBias;
  return sums ? kSplits * packed : packed;
}

void expect_bounded_workspace(Question question) {
  for (const int threads : {1, 64}) {
    question.options.machine.threads = threads;
    const double bound =
        threads * kWorkspacePerThread + shared_allowance(question.shape.problem, question.pass);
    for (const ConvPlan& plan : question.candidates()) {
      EXPECT_LE(static_cast<double>(plan.workspace_bytes()), bound) << question.line(plan);
    }
  }
}

void expect_sane_candidates(const Question& question) {
  const std::vector<ConvPlan> plans = question.candidates();
  ASSERT_FALSE(plans.empty()) << to_row(question.shape);
  for (const ConvPlan& plan : plans) {
    EXPECT_EQ(plan.pass(), question.pass) << question.line(plan);
    EXPECT_FALSE(plan.describe().empty()) << question.line(plan);
    EXPECT_GE(ConvPlanner::tasks(plan), 1) << question.line(plan);
    EXPECT_TRUE(plan.estimated_seconds() > 0 && std::isfinite(plan.estimated_seconds()))
        << question.line(plan) << " | " << plan.estimated_seconds();
  }
}

TEST(Planner, OffersSaneCandidates) { for_each_question(speed_shapes(), expect_sane_candidates); }

TEST(Planner, GivesUpLittleOnOneCoreAndNothingInASmallJob) {
  for_each_question(speed_shapes(), [](Question question) {
    question.options.machine.threads = 1;
    const ConvPlan chosen = question.plan();
    for (const ConvPlan& plan : question.candidates()) {
      const double allowance = plan.estimated_seconds() < 1e-3 ? 1 : 1.15;
      EXPECT_LE(chosen.estimated_seconds(), allowance * plan.estimated_seconds())
          << question.line(plan);
    }
  });
}

TEST(Planner, PlansHugeProblemsWithoutOverflow) {
  const std::filesystem::path path = shared_shapes("huge.csv");
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "the public shapes are absent: no " << path;
  for_each_question(read_shapes(path), [](const Question& question) {
    expect_sane_candidates(question);
    expect_bounded_workspace(question);
    const ConvProblem& problem = question.shape.problem;
    const Index output = output_size(problem.axes[0], false);
    EXPECT_EQ(problem.output_shape()[2], output);
    EXPECT_DOUBLE_EQ(problem.flops(), 2.0 * output * elements_of(problem.weight_shape()));
    // An estimate from a count that had wrapped would be far too short: no machine moves 10 TB/s.
    const ConvPlan plan = question.plan();
    EXPECT_GT(plan.estimated_seconds(), 4.0 * elements_of(problem.output_shape()) / 1e13)
        << question.line(plan);
  });
}

TEST(Planner, BoundsTheWorkspaceHoweverLargeTheInput) {
  std::vector<Shape> shapes;
  for (const Shape& shape : speed_shapes()) {
    shapes.push_back(shape);
    shapes.push_back(shape);
    shapes.back().problem.batch *= 100000;
    for (std::size_t axis = 0; axis < shape.problem.axes.size(); ++axis) {
      shapes.push_back(shape);
      shapes.back().problem.axes[axis].input *= 100000;
    }
  }
  for_each_question(shapes, expect_bounded_workspace);
}

TEST(Planner, BoundsTheWorkspaceHoweverWideTheHalo) {
  for_each_question(
      {parse_shape("dilated,conv,1,64,64,1,4000000,3,1,500000,1000000,0"),
       parse_shape("dilated,conv,1,64,64,64,3000x3000,3x3,1x1,900x900,900x900,900x900"),
       parse_shape("dilated,conv,1,32,32,1,300x300x300,3x3x3,1x1x1,64x64x64,64x64x64,64x64x64"),
       parse_shape("strided,conv,1,64,64,1,40000x40000,2x2,1000x1000,1x1,0x0,0x0"),
       parse_shape("padded,conv,1,16,16,1,8x8,3x3,1x1,1x1,20000x20000,20000x20000")},
      expect_bounded_workspace);
}

TEST(Planner, SplitsLayersAmongSixtyFourCores) {
  // About 30 µs for each of 64 cores.
  constexpr double kEnoughFlops = 2e8;
  // Of the cores' time, if tasks are alike.
  constexpr double kLeastUse = 0.75;
  std::vector<Shape> shapes;
  for (Shape shape : speed_shapes()) {
    if (shape.problem.flops() >= kEnoughFlops) shapes.push_back(shape);
    if (shape.problem.batch == 1) continue;
    shape.problem.batch = 1;
    if (shape.problem.flops() >= kEnoughFlops) shapes.push_back(shape);
  }
  for_each_question(shapes, [&](const Question& question) {
    if (question.pass == ConvPass::kGradBias) return;
    const ConvPlan plan = question.plan();
    const double turns =
        static_cast<double>(ConvPlanner::tasks(plan)) / question.options.machine.threads;
    EXPECT_GE(turns / std::ceil(turns), kLeastUse)
        << question.line(plan) << " | " << ConvPlanner::tasks(plan) << " tasks";
  });
}

TEST(Planner, KeepsManyWorkersBusyInSimulation) {
  // Each is a weight gradient with a few pixels, or with odd channels, for so many workers.
  constexpr int kKnownShortfalls = 9;
  int simulated = 0;
  std::string shortfalls;
  for_each_question(speed_shapes(), [&](Question question) {
    for (const int threads : {4, 16, 64}) {
      question.options.machine.threads = threads;
      const Simulation run(question.shape.problem, question.pass, question.strides(),
                           question.options.machine);
      if (!run.is_busy()) continue;
      ++simulated;
      if (run.efficiency() < 0.75) shortfalls += question.line(run.plan) + '\n';
      EXPECT_GE(run.efficiency(), question.pass == ConvPass::kGradWeight ? 0.55 : 0.75)
          << question.line(run.plan);
    }
  });
  EXPECT_GT(simulated, 4000);
  EXPECT_LE(std::ranges::count(shortfalls, '\n'), kKnownShortfalls) << shortfalls;
}

TEST(Planner, KeepsToDirectPlansWhenAsked) {
  for_each_question(speed_shapes(), [](Question question) {
    if (question.shape.problem.axes.size() > 1) question.options.algorithm = ConvAlgorithm::kDirect;
    for (const ConvPlan& plan : question.candidates()) {
      EXPECT_TRUE(plan.is_direct()) << question.line(plan);
    }
  });
}

TEST(Planner, ChoosesWinogradForLargeDenseLayers) {
  for_each_question({parse_shape("dense,conv,8,128,128,1,56x56,3x3,1x1,1x1,1x1,1x1"),
                     parse_shape("volume,conv,1,64,64,1,32x32x32,3x3x3,1x1x1,1x1x1,1x1x1,1x1x1")},
                    [](const Question& question) {
                      const ConvPlan plan = question.plan();
                      EXPECT_EQ(plan.is_direct(), question.pass == ConvPass::kGradBias)
                          << question.line(plan);
                    });
}

TEST(Problem, PadsByName) {
  const auto pads = [](ConvAxis axis, ConvPadding padding, bool transposed) {
    axis = axis.padded(padding, transposed);
    return std::array{axis.pad_begin, axis.pad_end, axis.output_padding};
  };
  using Pads = std::array<Index, 3>;
  EXPECT_EQ(pads({.input = 9, .kernel = 4}, ConvPadding::kSame, false), (Pads{1, 2, 0}));
  EXPECT_EQ(pads({.input = 8, .kernel = 3, .stride = 2}, ConvPadding::kSame, false),
            (Pads{0, 1, 0}));
  EXPECT_EQ(pads({.input = 9, .kernel = 3, .dilation = 2}, ConvPadding::kCausal, false),
            (Pads{4, 0, 0}));
  EXPECT_EQ(pads({.input = 9, .kernel = 3, .pad_end = 5}, ConvPadding::kValid, false),
            (Pads{0, 0, 0}));
  EXPECT_EQ(pads({.input = 9, .kernel = 5, .stride = 2}, ConvPadding::kCausal, true),
            (Pads{0, 3, 0}));
  EXPECT_EQ(pads({.input = 9, .kernel = 2, .stride = 3}, ConvPadding::kSame, true),
            (Pads{0, 0, 1}));
}

TEST(Problem, GivesDenseStridesAndALineOfText) {
  const ConvProblem problem =
      parse_shape("layer,conv,8,64,128,1,56x56,3x3,1x1,1x1,1x1,1x1").problem;
  EXPECT_EQ(problem.to_string(), "conv 8×64×56×56 → 128 kernel 3×3 pad 1×1");
  const ConvStrides first = ConvStrides::channels_first(problem);
  EXPECT_TRUE(first.input == Dims({200704, 3136, 56, 1}));
  EXPECT_TRUE(first.weight == Dims({576, 9, 3, 1}));
  EXPECT_TRUE(first.output == Dims({401408, 3136, 56, 1}));
  const ConvStrides last = ConvStrides::channels_last(problem);
  EXPECT_TRUE(last.input == Dims({200704, 1, 3584, 64}));
  EXPECT_TRUE(last.weight == Dims({576, 1, 192, 64}));
  EXPECT_TRUE(last.output == Dims({401408, 1, 7168, 128}));
}

}  // namespace
}  // namespace cliffless::testing
