// Random pooling problems against plain loops, between guard pages, on any number of threads.

#include <gtest/gtest.h>

#include <cmath>

#include "cliffless/pool.h"
#include "support/errors.h"
#include "support/executors.h"
#include "support/guarded.h"
#include "support/layout.h"

namespace cliffless::testing {
namespace {

struct Taps {
  std::vector<Index> inside;
  Index padded = 0;  // Counts the padding too.
};

Taps taps_of(const PoolAxis& axis, Index at) {
  Taps taps;
  if (const Index count = axis.adaptive_output; count != 0) {
    for (Index i = at * axis.input / count; i * count < (at + 1) * axis.input; ++i, ++taps.padded) {
      taps.inside.push_back(i);
    }
    return taps;
  }
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    const Index i = at * axis.stride - axis.pad + tap * axis.dilation;
    if (i >= 0 && i < axis.input) taps.inside.push_back(i);
    if (i < axis.input + axis.pad) ++taps.padded;
  }
  return taps;
}

// The positions of each output's window in row-major order, and its divisor.
struct Window {
  std::vector<Index> positions{0};
  double divisor = 1;
};

std::vector<Window> windows_of(const PoolProblem& problem) {
  const Dims shape = problem.output_shape();
  std::vector<Window> windows(1);
  for (std::size_t axis = 0; axis < problem.axes.size(); ++axis) {
    std::vector<Window> longer;
    for (const Window& outer : windows) {
      for (Index at = 0; at < shape[axis + 2]; ++at) {
        const Taps taps = taps_of(problem.axes[axis], at);
        const Index count = problem.count_include_pad ? taps.padded : std::ssize(taps.inside);
        Window& window = longer.emplace_back(Window{{}, outer.divisor * count});
        if (problem.divisor_override != 0) window.divisor = problem.divisor_override;
        for (const Index row : outer.positions) {
          for (const Index i : taps.inside) {
            window.positions.push_back(row * problem.axes[axis].input + i);
          }
        }
      }
    }
    windows = std::move(longer);
  }
  return windows;
}

struct Expected {
  std::vector<double> output;
  std::vector<Index> indices;
  std::vector<double> grad_input;
};

Expected reference(const PoolProblem& problem, const Array<float>& input,
                   const Array<float>& grad) {
  const std::vector<Window> windows = windows_of(problem);
  const Index channels = problem.channels;
  Expected expected{{}, {}, std::vector<double>(input.values.size())};
  for (Index n = 0; n < problem.batch; ++n) {
    for (const Window& window : windows) {
      for (Index c = 0; c < channels; ++c) {
        const Index start = n * std::ssize(input.values) / problem.batch + c;
        const float* const plane = &input.values[start];
        double* const grad_plane = &expected.grad_input[start];
        const double share = grad.values[expected.output.size()];
        Index winner = window.positions[0];
        double sum = 0;
        for (const Index position : window.positions) {
          const float value = plane[position * channels];
          if (value > plane[winner * channels] || value != value) winner = position;
          sum += value;
          if (problem.kind != PoolKind::kMax)
            grad_plane[position * channels] += share / window.divisor;
        }
        const bool is_max = problem.kind == PoolKind::kMax;
        if (is_max) grad_plane[winner * channels] += share;
        expected.output.push_back(is_max ? plane[winner * channels] : sum / window.divisor);
        expected.indices.push_back(winner);
      }
    }
  }
  return expected;
}

::testing::AssertionResult agree(const Array<float>& actual, const std::vector<double>& expected) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double value = actual.values[i];
    if (std::isfinite(expected[i])) {
      error += (value - expected[i]) * (value - expected[i]);
      norm += expected[i] * expected[i];
    } else if (std::isnan(expected[i]) ? !std::isnan(value) : value != expected[i]) {
      return ::testing::AssertionFailure() << value << " is not " << expected[i] << " at " << i;
    }
  }
  if (error <= 1e-10 * norm) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "relative error " << std::sqrt(error / norm);
}

bool have_same_bits(const Array<float>& a, const Array<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a.values)), std::as_bytes(std::span(b.values)));
}

Dims some_strides(const Dims& shape, int layout, Random& random) {
  if (layout == 0) return array_strides(shape);
  if (layout > 1) return random_strides(shape, random);
  Dims strides = shape;
  for (Index axis = std::ssize(shape) - 1, step = 1; axis >= 0; step *= shape[axis--]) {
    strides[axis] = step;
  }
  return strides;
}

class Trial {
 public:
  Trial(const PoolProblem& problem, int layout, Random& random)
      : problem_(problem), input_(problem.input_shape()), grad_(problem.output_shape()) {
    const bool has_ties = problem.kind == PoolKind::kMax && random.chance(0.5);
    const double oddities = random.one_of({0.0, 0.0, 0.02, 0.9});
    // Subnormals must be told apart where they are only compared.
    const double scale = problem.kind == PoolKind::kMax && random.chance(0.25) ? 1e-40 : 1;
    for (float& value : input_.values) {
      value = scale * (has_ties ? random.between(-2, 2) : random.fraction() - 0.25);
      if (random.chance(oddities)) value = random.chance(0.1) ? NAN : -INFINITY;
    }
    for (float& value : grad_.values) value = random.fraction() - 0.25;
    expected_ = reference(problem, input_, grad_);
    // The gradient of the output often comes in another layout.
    const int grad_layout = random.chance(0.3) ? random.between(0, 2) : layout;
    forward_ = {some_strides(input_.shape, layout, random),
                some_strides(grad_.shape, layout, random)};
    backward_ = {some_strides(input_.shape, layout, random),
                 some_strides(grad_.shape, grad_layout, random)};
    if (problem.kind == PoolKind::kMax) {
      backward_.indices =
          some_strides(grad_.shape, layout > 1 ? random.between(0, 1) : layout, random);
    }
  }

  // With `Winner` void, there are no indices.
  template <class Winner>
  void check(Machine machine) {
    SerialExecutor alone(1);
    SerialExecutor many(7);
    machine.threads = 1;
    const Results first = run<Winner>(machine, alone, Placement::kAtEnd);
    EXPECT_TRUE(agree(first.output, expected_.output));
    if (!first.grad_input.values.empty()) {
      EXPECT_TRUE(agree(first.grad_input, expected_.grad_input));
    }
    machine.threads = 7;
    machine.l3_bytes = 1;  // Results bypass the cache.
    const Results second = run<Winner>(machine, many, Placement::kAtStart);
    EXPECT_TRUE(have_same_bits(first.output, second.output));
    EXPECT_TRUE(have_same_bits(first.grad_input, second.grad_input));
  }

 private:
  struct Results {
    Array<float> output;
    Array<float> grad_input;
  };

  template <class Call>
  static Array<float> run_pass(const Array<float>& source, const Dims& source_strides,
                               GuardedTensor result, const PoolPlan& plan, Executor& executor,
                               Placement placement, Call call) {
    GuardedTensor operand(source.shape, source_strides, placement);
    operand.put(source);
    const GuardedBytes workspace(plan.workspace_bytes(), 1, placement);
    call(operand.view(), result.view(), Resources{workspace.bytes(), &executor});
    Array<float> values = result.take();
    EXPECT_TRUE(result.memory().is_untouched()) << plan.describe();
    EXPECT_TRUE(workspace.margins_are_untouched()) << plan.describe();
    return values;
  }

  template <class... Indices>
  Results run_passes(const Machine& machine, Executor& executor, Placement placement,
                     const Indices&... indices) const {
    const PoolPlan forward(problem_, PoolPass::kForward,
                           {forward_.input, forward_.output, indices.strides...}, machine);
    Results results;
    results.output = run_pass(
        input_, forward_.input, {grad_.shape, forward_.output, placement}, forward, executor,
        placement, [&](const Tensor& from, const Tensor& to, const Resources& resources) {
          forward.forward(from, to, indices..., resources);
        });
    if (problem_.kind == PoolKind::kMax && sizeof...(indices) == 0) return results;
    const PoolPlan backward(problem_, PoolPass::kGradInput, backward_, machine);
    results.grad_input = run_pass(
        grad_, backward_.output, {input_.shape, backward_.input, placement}, backward, executor,
        placement, [&](const Tensor& from, const Tensor& to, const Resources& resources) {
          backward.grad_input(from, indices..., to, resources);
        });
    return results;
  }

  template <class Winner>
  Results run(const Machine& machine, Executor& executor, Placement placement) const {
    if constexpr (std::is_void_v<Winner>) {
      return run_passes(machine, executor, placement);
    } else {
      const GuardedBytes memory(grad_.values.size(), sizeof(Winner), placement);
      const TensorView<Winner> indices{reinterpret_cast<Winner*>(memory.bytes().data()),
                                       grad_.shape, backward_.indices};
      Results results = run_passes(machine, executor, placement, indices);
      Index wrong = 0;
      for_each_element(indices.shape, indices.strides, [&](std::size_t i, Index offset) {
        wrong += indices.data[offset] != static_cast<Winner>(expected_.indices[i]);
      });
      EXPECT_EQ(wrong, 0);
      EXPECT_TRUE(memory.margins_are_untouched());
      return results;
    }
  }

  PoolProblem problem_;
  Array<float> input_;
  Array<float> grad_;
  Expected expected_;
  PoolStrides forward_;
  PoolStrides backward_;
};

void check_everywhere(const PoolProblem& problem, int layout, Random& random) {
  SCOPED_TRACE(problem.to_string() + ", layout " + std::to_string(layout));
  Trial trial(problem, layout, random);
  const Index winners = problem.kind == PoolKind::kMax ? random.between(0, 4) : 0;
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    if (!is_supported(isa)) continue;
    SCOPED_TRACE(std::string(to_string(isa)));
    if (winners == 0) {
      trial.check<void>({.isa = isa});
    } else if (winners > 2 && problem.allows_short_indices()) {
      trial.check<std::uint16_t>({.isa = isa});
    } else {
      trial.check<Index>({.isa = isa});
    }
  }
}

PoolAxis random_axis(PoolKind kind, Index longest, Random& random) {
  PoolAxis axis{.input = random.between(1, longest)};
  if (random.chance(0.3)) {
    axis.adaptive_output = random.one_of<Index>({1, 1, 2, random.between(1, axis.input + 3)});
    return axis;
  }
  axis.kernel = random.one_of<Index>({1, 2, 2, 3, 3, random.between(1, longest)});
  axis.stride = random.one_of<Index>({1, 2, 2, 3, axis.kernel});
  axis.dilation = kind == PoolKind::kMax ? random.one_of({1, 1, 1, 2, 3}) : 1;
  axis.pad = random.between(0, axis.kernel / 2);
  axis.input = std::max(axis.input, (axis.kernel - 1) * axis.dilation + 1 - axis.pad);
  return axis;
}

TEST(Pool, RandomProblems) {
  for (int i = 0; i < case_count(500); ++i) {
    const std::string name = "pool " + std::to_string(i);
    if (!is_selected(name)) continue;
    SCOPED_TRACE(name);
    Random random(name);
    PoolProblem problem{.kind = random.one_of({PoolKind::kMax, PoolKind::kAverage}),
                        .batch = random.between(1, 2),
                        .channels = random.one_of({1, 2, 3, 8, 11, 16, 32, 37}),
                        .ceil_mode = random.chance(0.4),
                        .count_include_pad = random.chance(0.5),
                        .divisor_override = random.one_of({0, 0, 0, 3})};
    for (Index axis = random.between(1, 3); axis > 0; --axis) {
      const Index longest = axis > 1 ? 5 : problem.channels > 8 ? 12 : 60;
      problem.axes.push_back(random_axis(problem.kind, longest, random));
    }
    check_everywhere(problem, random.between(0, 2), random);
  }
}

// These need several tiles, several tasks, long sums, or positions beyond 16 bits.
TEST(Pool, LargeProblems) {
  Random random("large pools");
  const PoolAxis halves{.input = 262, .kernel = 2, .stride = 2};
  const PoolAxis overlaps{.input = 47, .kernel = 3, .stride = 2, .pad = 1};
  const std::vector<PoolProblem> problems = {
      {.axes = {halves, halves}},
      {.channels = 32, .axes = {{.input = 29, .kernel = 3, .stride = 2, .pad = 1}, overlaps}},
      {.channels = 2, .axes = {{.input = 40001, .kernel = 3, .stride = 2, .pad = 1}}},
      {.axes = {{.input = 100000, .adaptive_output = 1}}},
      {.axes = {{.input = 3, .adaptive_output = 5000}}},
      {.axes = {{.input = 20001, .adaptive_output = 7000}}},
      {.axes = {{.input = 18, .kernel = 2, .stride = 2}, overlaps, overlaps}},
      {.channels = 1100, .axes = {{.input = 7, .kernel = 7}, {.input = 7, .kernel = 7}}},
  };
  for (PoolProblem problem : problems) {
    for (const PoolKind kind : {PoolKind::kMax, PoolKind::kAverage}) {
      problem.kind = kind;
      check_everywhere(problem, 1, random);
      if (problem.channels > 1) check_everywhere(problem, 0, random);
    }
  }
}

TEST(Pool, ErrorsNameTheirCause) {
  const auto rejects = [](const std::vector<std::string>& words, PoolAxis axis) {
    return throws_naming(words, [&] { PoolProblem{.axes = {axis}}.validate(); });
  };
  EXPECT_TRUE(rejects({"stride", "is 0"}, {.input = 4, .stride = 0}));
  EXPECT_TRUE(rejects({"pad", "is 2", "0 to 1"}, {.input = 4, .kernel = 3, .pad = 2}));
  EXPECT_TRUE(rejects({"spans 5", "only 4"}, {.input = 4, .kernel = 5}));
  EXPECT_TRUE(rejects({"nothing but padding"}, {.input = 1, .kernel = 2, .dilation = 2, .pad = 1}));

  const PoolProblem problem{.axes = {{.input = 40000, .adaptive_output = 1}}};
  const PoolStrides strides{{0, 0, 1}, {1, 1, 1}, {1, 1, 1}};
  const PoolPlan plan(problem, PoolPass::kForward, strides);
  std::vector<float> values(40001);
  std::vector<std::byte> workspace(plan.workspace_bytes());
  const Tensor input{values.data(), problem.input_shape(), strides.input};
  const Tensor output{&values.back(), problem.output_shape(), strides.output};
  std::uint16_t winner = 0;
  const TensorView<std::uint16_t> indices{&winner, output.shape, strides.indices};
  EXPECT_TRUE(throws_naming({"short indices"}, [&] { plan.forward(input, output, indices, {}); }));
  EXPECT_TRUE(throws_naming({"needs indices"}, [&] { plan.forward(input, output, {workspace}); }));
  EXPECT_TRUE(throws_naming({"workspace"}, [&] { plan.forward(input, output, {}); }));
  EXPECT_TRUE(throws_naming({"output is", "1×1×1"}, [&] { plan.forward(input, input, {}); }));
  EXPECT_TRUE(throws_naming({"plan for forward"}, [&] { plan.grad_input(output, input, {}); }));
  EXPECT_TRUE(throws_naming({"input is written", "zero"}, [&] {
    PoolPlan(problem, PoolPass::kGradInput, {{1, 1, 0}, strides.output, strides.indices});
  }));
}

}  // namespace
}  // namespace cliffless::testing
