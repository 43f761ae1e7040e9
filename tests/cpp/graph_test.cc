// The graph engine's C++ interface. Python's tests compare its results with two frameworks'.

#include "cliffless/graph.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

#include "graph/memory.h"
#include "graph/place.h"
#include "graph/shapes.h"

namespace cliffless::testing {
namespace {

class GraphTest : public ::testing::Test {
 protected:
  Tensor random(const Dims& shape) {
    std::vector<float>& values = memory_.emplace_back(graph::elements_of(shape));
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator_);
    return {values.data(), shape, graph::dense_strides(shape, graph::row_major(shape.size()))};
  }

  std::vector<float> run(const GraphRunner& runner, const std::vector<ConstTensor>& inputs,
                         int threads = 2) {
    ThreadPool pool(threads);
    runner.run(inputs, [&](std::size_t, const Dims& shape) { return random(shape); }, &pool);
    return memory_.back();
  }

  // A residual block with a batch norm, whose weights are constants or further inputs.
  Graph block(bool are_constant, std::vector<ConstTensor>& inputs) {
    generator_.seed(1);
    Graph graph;
    const auto weight = [&](const Dims& shape) {
      if (are_constant) return graph.constant(random(shape));
      inputs.push_back(random(shape));
      return graph.input();
    };
    const auto x = graph.input();
    auto y = graph.add(op::Conv{.padding = ConvPadding::kSame}, {x, weight({32, 32, 3, 3})});
    const auto variance = graph.add(op::Activate{Activation::kSigmoid}, {weight({32})});
    y = graph.add(op::BatchNorm{}, {y, weight({32}), Graph::kAbsent, weight({32}), variance});
    y = graph.add(op::Combine{Arithmetic::kAdd}, {y, x});
    graph.output(graph.add(op::Activate{Activation::kClamp, 0, 6}, {y}));
    return graph;
  }

 private:
  std::deque<std::vector<float>> memory_;
  std::mt19937 generator_;
};

TEST_F(GraphTest, FoldingChangesOnlyRoundingAndThreadsChangeNothing) {
  std::vector<ConstTensor> weights;
  const GraphRunner folded(block(true, weights));
  const GraphRunner plain(block(false, weights));
  for (const Index side : {1, 30, 7, 30}) {
    std::vector<ConstTensor> inputs{random({2, 32, side, side + 3})};
    const std::vector<float> result = run(folded, inputs);
    EXPECT_EQ(std::ranges::count(folded.describe(), '\n'), 2) << folded.describe();
    EXPECT_EQ(run(folded, inputs, 1), result);
    EXPECT_EQ(run(folded, inputs, 7), result);
    inputs.insert(inputs.end(), weights.begin(), weights.end());
    const std::vector<float> expected = run(plain, inputs);
    for (std::size_t i = 0; i < result.size(); ++i) ASSERT_NEAR(result[i], expected[i], 1e-3);
  }
}

TEST_F(GraphTest, NamesWhatIsWrong) {
  std::vector<ConstTensor> unused;
  const GraphRunner runner(block(true, unused));
  const auto message = [&](const std::vector<ConstTensor>& inputs) {
    try {
      run(runner, inputs);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  EXPECT_EQ(message({}), "graph: node 0: there are too few inputs");
  EXPECT_EQ(message({random({1, 8, 5, 5})}),
            "graph: node 2: the weight is 32×32×3×3, but must be 32×8×3×3");
  EXPECT_EQ(message({random({1, 32, 5, 5})}), "");
  EXPECT_EQ(message({random({32, 5, 5})}), "graph: input 0 is 32×5×5, but had 4 axes");
  EXPECT_THROW(Graph().add(op::Linear{}, {3}), Error);
}

TEST(Arena, GivesSeparateMemoryToAllThatLiveAtOnce) {
  std::mt19937 generator;
  std::vector<graph::Lifetime> lives;
  Index sum = 0;
  for (int step = 0; step < 200; ++step) {
    const auto draw = [&](int most) { return static_cast<int>(generator() % most); };
    sum += lives.emplace_back(1 + draw(5000), step, step + draw(6)).floats;
  }
  EXPECT_LT(graph::share_arena(lives), sum / 10);
  for (const graph::Lifetime& a : lives) {
    for (const graph::Lifetime& b : lives) {
      if (&a == &b || a.last < b.first || b.last < a.first) continue;
      EXPECT_TRUE(a.offset + a.floats <= b.offset || b.offset + b.floats <= a.offset);
    }
  }
}

TEST(Place, IsReshapedWithoutACopyWhereItsStridesAllow) {
  const graph::Place last{0, 0, {2, 6, 4, 5}, {120, 1, 30, 6}};
  EXPECT_TRUE(last.reshaped({2, 3, 2, 20})->strides == Dims({120, 2, 1, 6}));
  EXPECT_FALSE(last.reshaped({2, 120}));
  EXPECT_FALSE(last.reshaped({12, 4, 5}));
}

}  // namespace
}  // namespace cliffless::testing
