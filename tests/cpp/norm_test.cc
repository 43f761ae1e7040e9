// Batch and group norm against float64, between guard pages, on every instruction set.

#include "cliffless/norm.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <limits>

#include "base/text.h"
#include "cpu/norm/planner.h"
#include "support/errors.h"
#include "support/executors.h"
#include "support/guarded.h"
#include "support/layout.h"
#include "support/targets.h"

namespace cliffless::testing {
namespace {

constexpr double kMomentum = 0.25;
constexpr NormKind kKinds[] = {NormKind::kBatch, NormKind::kRunning, NormKind::kGroup};

enum Result : std::uint8_t {
  kOutput,
  kGradInput,
  kGradWeight,
  kGradBias,
  kRunningMean,
  kRunningVariance,
  kResults
};

template <class T>
using Results = std::array<std::vector<T>, kResults>;

Dims first_strides(const Dims& shape) {
  Dims strides = shape;
  Index stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

// Uniform, with a deviation of one.
Array<float> noise(const Dims& shape, double mean, Random& random) {
  Array<float> array(shape);
  for (float& value : array.values)
    value = static_cast<float>(mean + (random.fraction() - 0.5) * 3.4641);
  return array;
}

struct Case {
  Case(const NormProblem& problem, const Dims& layout, double mean, Random& random)
      : problem(problem),
        strides{layout, layout, layout},
        input(noise(problem.shape, mean, random)),
        grad(noise(problem.shape, 0.5, random)),
        weight(noise({problem.shape[1]}, 2, random)),
        bias(noise({problem.shape[1]}, 2, random)),
        running_mean(noise({problem.shape[1]}, mean, random)),
        running_variance(noise({problem.shape[1]}, 2, random)) {}

  NormProblem problem;
  std::array<Dims, 3> strides;  // Of the input, the output's gradient, and both results.
  Array<float> input;
  Array<float> grad;
  Array<float> weight;
  Array<float> bias;
  Array<float> running_mean;
  Array<float> running_variance;
  bool is_affine = true;
  Index vector_stride = 1;
  Placement placement = Placement::kAtEnd;
};

Results<double> reference(const Case& test) {
  const NormProblem& problem = test.problem;
  const Index channels = problem.shape[1];
  const Index elements = elements_of(problem.shape);
  const Index sets = problem.statistics();
  const Index set_size = elements / sets;
  const auto count = static_cast<double>(set_size);
  const float* const x = test.input.values.data();
  const float* const grad = test.grad.values.data();
  const auto set_of = [&](Index i) {
    if (problem.kind != NormKind::kGroup) return i % channels;
    return i / (elements / problem.shape[0]) * problem.groups +
           i % channels * problem.groups / channels;
  };
  const auto weight_of = [&](Index i) {
    return test.is_affine ? test.weight.values[i % channels] : 1.0;
  };

  std::vector<double> mean(sets), variance(sets), grad_mean(sets), product_mean(sets);
  for (Index i = 0; i < elements; ++i) mean[set_of(i)] += x[i] / count;
  for (Index i = 0; i < elements; ++i) {
    const Index set = set_of(i);
    variance[set] += (x[i] - mean[set]) * (x[i] - mean[set]) / count;
  }
  Results<double> results;
  results[kRunningMean].assign(test.running_mean.values.begin(), test.running_mean.values.end());
  results[kRunningVariance].assign(test.running_variance.values.begin(),
                                   test.running_variance.values.end());
  if (problem.kind == NormKind::kRunning) {
    mean = results[kRunningMean];
    variance = results[kRunningVariance];
  }
  for (Index c = 0; problem.kind == NormKind::kBatch && c < channels; ++c) {
    results[kRunningMean][c] += kMomentum * (mean[c] - results[kRunningMean][c]);
    results[kRunningVariance][c] +=
        kMomentum * (variance[c] * count / (count - 1) - results[kRunningVariance][c]);
  }

  results[kGradWeight].resize(channels);
  results[kGradBias].resize(channels);
  std::vector<double> normal(elements);
  for (Index i = 0; i < elements; ++i) {
    const Index set = set_of(i);
    normal[i] = (x[i] - mean[set]) / std::sqrt(variance[set] + problem.epsilon);
    results[kOutput].push_back(normal[i] * weight_of(i) +
                               (test.is_affine ? test.bias.values[i % channels] : 0));
    results[kGradWeight][i % channels] += grad[i] * normal[i];
    results[kGradBias][i % channels] += grad[i];
    grad_mean[set] += weight_of(i) * grad[i] / count;
    product_mean[set] += weight_of(i) * grad[i] * normal[i] / count;
  }
  for (Index i = 0; i < elements; ++i) {
    const Index set = set_of(i);
    const bool is_fixed = problem.kind == NormKind::kRunning;
    const double indirect = is_fixed ? 0 : grad_mean[set] + normal[i] * product_mean[set];
    results[kGradInput].push_back((weight_of(i) * grad[i] - indirect) /
                                  std::sqrt(variance[set] + problem.epsilon));
  }
  return results;
}

// Both passes. It fails the test if anything but a result is written.
Results<float> run(const Case& test, const Target& target, Executor& executor) {
  const NormProblem& problem = test.problem;
  std::deque<GuardedTensor> tensors;
  const auto empty = [&](const Dims& shape, const Dims& strides) -> GuardedTensor& {
    return tensors.emplace_back(shape, strides, test.placement);
  };
  const auto filled = [&](const Array<float>& array, const Dims& strides) -> GuardedTensor& {
    empty(array.shape, strides).put(array);
    return tensors.back();
  };
  const Dims step{test.vector_stride};
  const std::array<GuardedTensor*, kResults> written = {
      &empty(problem.shape, test.strides[2]), &empty(problem.shape, test.strides[2]),
      &empty(test.weight.shape, step),        &empty(test.weight.shape, step),
      &filled(test.running_mean, step),       &filled(test.running_variance, step)};
  const NormForward forward{.input = filled(test.input, test.strides[0]).view(),
                            .weight = test.is_affine ? filled(test.weight, step).view() : Tensor(),
                            .bias = test.is_affine ? filled(test.bias, step).view() : Tensor(),
                            .output = written[kOutput]->view(),
                            .mean = empty({problem.statistics()}, step).view(),
                            .inverse_deviation = empty({problem.statistics()}, step).view(),
                            .running_mean = written[kRunningMean]->view(),
                            .running_variance = written[kRunningVariance]->view(),
                            .momentum = kMomentum};
  const NormBackward backward{.grad_output = filled(test.grad, test.strides[1]).view(),
                              .input = forward.input,
                              .weight = forward.weight,
                              .mean = forward.mean,
                              .inverse_deviation = forward.inverse_deviation,
                              .running_mean = forward.running_mean,
                              .running_variance = forward.running_variance,
                              .grad_input = written[kGradInput]->view(),
                              .grad_weight = written[kGradWeight]->view(),
                              .grad_bias = written[kGradBias]->view()};
  for (const NormPass pass : {NormPass::kForward, NormPass::kBackward}) {
    const bool is_forward = pass == NormPass::kForward;
    const NormStrides strides{test.strides[0], test.strides[is_forward ? 2 : 1], test.strides[2]};
    const NormPlan plan =
        NormPlanner::plan(problem, pass, strides, target.options.machine, target.table);
    const GuardedBytes workspace(plan.workspace_bytes(), 1, test.placement);
    const Resources resources{workspace.bytes(), &executor};
    is_forward ? plan.forward(forward, resources) : plan.backward(backward, resources);
    EXPECT_TRUE(workspace.margins_are_untouched());
  }
  Results<float> results;
  for (int i = 0; i < kResults; ++i) {
    results[i] = written[i]->take().values;
    EXPECT_TRUE(written[i]->memory().is_untouched()) << "result " << i;
  }
  return results;
}

// Each value is a sum of `terms` terms near one. It may cancel by chance, so it counts as at least
// a tenth of its usual size. Where the reference is not finite, neither may the result be.
double relative_error(const std::vector<float>& actual, const std::vector<double>& expected,
                      Index terms) {
  double error = 0;
  double size = 0;
  const float* value = actual.data();
  for (const double wanted : expected) {
    const double difference = *value - wanted;
    if (std::isfinite(wanted)) {
      error += difference * difference;
      size += wanted * wanted + 0.01 * static_cast<double>(terms);
    } else if (std::isfinite(*value)) {
      return 1;
    }
    ++value;
  }
  return size > 0 ? std::sqrt(error / size) : 0;
}

// Accuracy on one thread, and the same bits on several, with streaming stores and without.
void check(const Case& test) {
  static ThreadPool pool(3);
  SCOPED_TRACE(text(test.problem.to_string(), ", strides ", test.strides[0], ", ", test.strides[1],
                    " and ", test.strides[2]));
  const Results<double> expected = reference(test);
  SerialExecutor alone(1);
  SerialExecutor many(40);
  bool uses_pool = true;
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    const Results<float> actual = run(test, target, alone);
    Executor& executor = (uses_pool = !uses_pool) ? static_cast<Executor&>(pool) : many;
    Target threaded = target.with_threads(executor.threads());
    threaded.options.machine.l3_bytes = 1;
    const Results<float> again = run(test, threaded, executor);
    for (int i = 0; i < kResults; ++i) {
      const bool is_sum = i == kGradWeight || i == kGradBias;
      const Index terms = is_sum ? elements_of(test.problem.shape) / test.problem.shape[1] : 1;
      EXPECT_LT(relative_error(actual[i], expected[i], terms), 1e-5) << "result " << i;
      EXPECT_EQ(std::memcmp(actual[i].data(), again[i].data(), actual[i].size() * sizeof(float)), 0)
          << "result " << i;
    }
  }
}

TEST(Norm, RandomProblems) {
  for (int i = 0; i < case_count(250); ++i) {
    const std::string name = text("norm ", i);
    if (!is_selected(name)) continue;
    SCOPED_TRACE(name);
    Random random(name);
    NormProblem problem{kKinds[random.between(0, 2)], {}, random.one_of<Index>({1, 1, 2, 3, 8})};
    // The gradient of a set of two or three values is all cancellation.
    do {
      problem.shape = {random.one_of<Index>({1, 2, 5, 33}),
                       problem.groups * random.one_of<Index>({1, 1, 2, 5, 17, 40})};
      for (Index axes = random.between(0, 3); axes > 0; --axes) {
        problem.shape.push_back(random.one_of<Index>({1, 2, 3, 7, 16, 35}));
      }
    } while (elements_of(problem.shape) > 12000 ||
             elements_of(problem.shape) < 5 * problem.statistics());
    const Dims& shape = problem.shape;
    Case test(problem, random.chance(0.5) ? first_strides(shape) : array_strides(shape),
              random.one_of({0, 1000}), random);
    if (random.chance(0.5)) {
      for (Dims& strides : test.strides) {
        if (random.chance(0.7)) strides = random_strides(shape, random);
      }
      if (random.chance(0.3)) test.strides[1][random.between(0, Index(shape.size()) - 1)] = 0;
      broadcast(test.strides[1], test.grad);
    }
    test.is_affine = random.chance(0.8);
    test.vector_stride = random.one_of({1, 1, 3, -1});
    test.placement = random.one_of({Placement::kAtStart, Placement::kAtEnd, Placement::kUnaligned});
    check(test);
  }
}

// Each is large enough in some way to be cut into pieces.
TEST(Norm, LargeProblems) {
  Random random("large norms");
  const NormProblem problems[] = {
      {NormKind::kBatch, {1, 1, 50021}},     {NormKind::kBatch, {9, 3, 41, 43}},
      {NormKind::kBatch, {401, 130}},        {NormKind::kBatch, {300, 20, 3, 3}},
      {NormKind::kRunning, {2, 1100, 5, 5}}, {NormKind::kRunning, {3, 2, 9001}},
      {NormKind::kGroup, {1, 2500, 21}, 1},  {NormKind::kGroup, {2, 4, 9, 31, 33}, 2},
      {NormKind::kGroup, {300, 12, 5}, 12}};
  for (const NormProblem& problem : problems) {
    Case test(problem, first_strides(problem.shape), 1000, random);
    check(test);
    test.strides.fill(array_strides(problem.shape));
    check(test);
    test.strides[random.between(0, 2)] = first_strides(problem.shape);
    check(test);
  }
}

TEST(Norm, OutliersDoNotSpoilTheVariance) {
  Random random("outliers");
  const Dims shape{1, 1, 100000};
  Case test({NormKind::kBatch, shape}, first_strides(shape), 0, random);
  // These are the values from which the mean is first guessed.
  for (Index i = 20000; i < shape[2]; i += 20000) test.input.values[i] = 1000;
  check(test);
}

TEST(Norm, NonFiniteValuesStayInTheirSet) {
  Random random("non-finite norms");
  const Dims shape{3, 10, 5, 7};
  for (const NormKind kind : kKinds) {
    for (const Dims& strides : {first_strides(shape), array_strides(shape)}) {
      Case test({kind, shape, 5}, strides, 0, random);
      test.input.values[349] = std::numeric_limits<float>::quiet_NaN();
      test.input.values[703] = std::numeric_limits<float>::infinity();
      check(test);
    }
  }
}

TEST(Norm, ConstantInputGivesTheBias) {
  Random random("constant");
  const Dims shape{7, 1, 301};
  Case test({NormKind::kBatch, shape}, first_strides(shape), 0, random);
  test.input.values.assign(test.input.values.size(), 1234567.9F);
  SerialExecutor alone(1);
  for (const Target& target : targets()) {
    EXPECT_EQ(run(test, target, alone)[kOutput],
              std::vector(test.input.values.size(), test.bias.values[0]));
  }
}

TEST(Norm, PlansAreParallelAndTheirMemoryIsBounded) {
  const Machine machine{.threads = 8};
  for (const Dims& shape : {Dims{1, 1, 512, 512}, Dims{1, 512, 28, 28}, Dims{1000000, 64},
                            Dims{64, 64, 256, 256, 256}}) {
    for (const NormKind kind : kKinds) {
      for (const Dims& strides : {first_strides(shape), array_strides(shape)}) {
        const NormPlan plan({kind, shape}, NormPass::kBackward,
                            {strides, first_strides(shape), strides}, machine);
        EXPECT_GE(NormPlanner::tasks(plan), machine.threads)
            << NormProblem{kind, shape}.to_string();
        EXPECT_LT(plan.workspace_bytes(), 4U << 20) << NormProblem{kind, shape}.to_string();
      }
    }
  }
}

TEST(Norm, ErrorsNameTheirCause) {
  const auto validating = [](const NormProblem& problem) { return [=] { problem.validate(); }; };
  EXPECT_TRUE(throws_naming({"batch and channels"}, validating({NormKind::kBatch, {4}})));
  EXPECT_TRUE(throws_naming({"4×0", "empty"}, validating({NormKind::kBatch, {4, 0}})));
  EXPECT_TRUE(throws_naming({"6 channels", "4 groups"}, validating({NormKind::kGroup, {1, 6}, 4})));
  EXPECT_TRUE(throws_naming({"epsilon", "-1"}, validating({NormKind::kBatch, {2, 6}, 1, -1})));

  const NormProblem problem{NormKind::kRunning, {2, 3}};
  EXPECT_TRUE(throws_naming({"output", "zero"},
                            [&] { NormPlan(problem, NormPass::kForward, {{3, 1}, {0, 1}}); }));
  const NormPlan plan(problem, NormPass::kForward, {{3, 1}, {3, 1}});
  float values[12] = {};
  NormForward tensors{.input = {values, {2, 3}, {1, 2}}, .output = {values + 6, {2, 3}, {3, 1}}};
  const auto running = [&] { plan.forward(tensors, {}); };
  EXPECT_TRUE(throws_naming({"input", "1×2", "3×1"}, running));
  tensors.input.strides = {3, 1};
  EXPECT_TRUE(throws_naming({"running_mean", "no data"}, running));
  tensors.running_mean = tensors.running_variance = {values, {3}, {1}};
  EXPECT_TRUE(throws_naming({"workspace"}, running));
  EXPECT_TRUE(throws_naming({"backward()", "forward"}, [&] { plan.backward({}, {}); }));
}

}  // namespace
}  // namespace cliffless::testing
