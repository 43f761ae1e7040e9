// Results do not depend on threads or on scheduling.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <thread>

#include "support/check.h"
#include "support/child.h"
#include "support/executors.h"
#include "support/problems.h"

namespace cliffless::testing {
namespace {

constexpr std::array kThreadCounts = {2, 3, 8, 64};
constexpr std::string_view kThreadedRow = "threaded,conv,4,32,48,1,20x20,3x3,1x1,1x1,1x1,1x1";

using Bits = std::vector<std::uint32_t>;

Bits bits_of(const Array<float>& array) {
  Bits bits;
  for (const float value : array.values) bits.push_back(std::bit_cast<std::uint32_t>(value));
  return bits;
}

class SameBits : public ::testing::Test {
 protected:
  SameBits() {
    for (const int threads : kThreadCounts) pools_.push_back(std::make_unique<ThreadPool>(threads));
  }

  void check(const Shape& shape, const std::vector<Target>& all_targets, Random& random) {
    const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
    const Layout layout = dense_layouts(shape.problem)[random.between(0, 1)];
    for (const ConvPass pass : kPasses) {
      Rig rig(shape, {pass, pass == ConvPass::kForward}, layout, operands, Placement::kAtEnd);
      Rig moved(shape, {pass, pass == ConvPass::kForward}, layout, operands, Placement::kUnaligned);
      for (const Target& target : all_targets) check_candidates(rig, moved, target, random);
    }
  }

 private:
  // The planner must rank the same candidates in the same order, whatever the threads.
  void check_candidates(Rig& rig, Rig& moved, const Target& target, Random& random) {
    const Target alone = target.with_threads(1);
    SerialExecutor caller(1);
    std::vector<Bits> expected;
    for (const ConvPlan& plan : rig.candidates(alone)) {
      expected.push_back(bits_of(rig.run(alone, plan, &caller)));
    }
    for (const std::unique_ptr<ThreadPool>& pool : pools_) {
      const Target threaded = target.with_threads(pool->threads());
      const std::vector<ConvPlan> plans = rig.candidates(threaded);
      if (plans.size() != expected.size()) return rig.expect_no("threads change the candidates");
      // It need not have as many threads as the plan was made for.
      SerialExecutor serial(random.one_of({pool->threads(), pool->threads(), 1, 5, 100}));
      for (std::size_t i = 0; i < plans.size(); ++i) {
        if (bits_of(rig.run(threaded, plans[i], pool.get())) != expected[i]) {
          rig.expect_no("candidate " + std::to_string(i) + " differs from its bits on one thread");
        }
        if (i > 0 && !random.chance(0.25)) continue;
        if (bits_of(moved.run(threaded, plans[i], &serial)) != expected[i]) {
          moved.expect_no("differs at another address, with workers run one after another");
        }
      }
    }
  }

  std::vector<std::unique_ptr<ThreadPool>> pools_;
};

TEST_F(SameBits, OnAnyThreadsForTheSpeedRows) {
  for (const Shape& row : read_shapes(source_root() / "bench" / "speed.csv")) {
    if (!is_selected(row.name, 0.2)) continue;
    Random random(row.name);
    check({row.name, scaled_down(row.problem, 2e7)}, targets(), random);
  }
}

TEST_F(SameBits, OnAnyThreadsWithTinyCaches) {
  std::vector<Target> tiled = targets();
  for (Target& target : tiled) target = target.with_caches(2048, 16384);
  for (int i = 0; i < case_count(20); ++i) {
    const std::string name = "bits/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    check({name, (i % 4 == 0 ? random_winograd_problem : random_problem)(random, 5e6)}, tiled,
          random);
  }
}

TEST_F(SameBits, OnAnyThreadsInBandsOfRows) {
  for (int i = 0; i < case_count(10); ++i) {
    const std::string name = "band_bits/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    ConvProblem problem = random_band_problem(random, 1e6);
    problem.axes.back().input += 40;  // Enough work for several threads.
    check({name, problem}, targets(), random);
  }
}

// At full size, where a planner would be tempted to choose by the thread count.
TEST_F(SameBits, OnAnyThreadsForLayersThatFillManyCores) {
  for (const std::string_view row : {"deep,conv,1,256,256,1,7x7,3x3,1x1,1x1,1x1,1x1",
                                     "splits,conv,24,8,16,1,32x32,3x3,1x1,1x1,1x1,1x1"}) {
    const Shape shape = parse_shape(row);
    Random random(shape.name);
    check(shape, {targets().front()}, random);
  }
}

TEST(Callers, EightAtOnceShareAPlanAndAPool) {
  const Shape shape = parse_shape(kThreadedRow);
  Random random(shape.name);
  const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
  const Layout layout = dense_layouts(shape.problem).front();
  const Target target = targets().front().with_threads(3);
  ThreadPool pool(3);
  for (const ConvPass pass : kPasses) {
    const ConvPlan plan = target.chosen(shape.problem, pass, layout.strides(pass));
    const auto run = [&] {
      return bits_of(
          Rig(shape, {pass}, layout, operands, Placement::kAtEnd).run(target, plan, &pool));
    };
    std::vector<Bits> results(8);
    {
      std::vector<std::jthread> callers;
      for (Bits& result : results) callers.emplace_back([&run, &result] { result = run(); });
    }
    EXPECT_EQ(std::count(results.begin(), results.end(), run()), 8) << plan.describe();
  }
}

TEST(Callers, AChildForkedAfterThreadsRanGetsTheSameBits) {
  const Shape shape = parse_shape(kThreadedRow);
  Random random(shape.name);
  const Operands operands = random_operands(shape.problem, DataKind::kReals, random);
  const Target target = targets().front().with_threads(4);
  ThreadPool pool(4);
  for (const ConvPass pass : kPasses) {
    Rig rig(shape, {pass}, dense_layouts(shape.problem).back(), operands, Placement::kAtEnd);
    const auto run_on = [&](Executor* executor) {
      return bits_of(rig.run(target, rig.chosen(target), executor));
    };
    const Bits expected = run_on(&pool);
    EXPECT_TRUE(run_on(nullptr) == expected) << to_string(pass);
    EXPECT_EQ(
        status_of_child([&] { return run_on(&pool) == expected && run_on(nullptr) == expected; }),
        0)
        << to_string(pass);
  }
}

}  // namespace
}  // namespace cliffless::testing
