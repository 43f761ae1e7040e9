#include "support/problems.h"

#include <algorithm>

#include "support/reference.h"

namespace cliffless::testing {
namespace {

// Filling, placing and comparing an element takes about as long as this many multiply-adds.
constexpr double kCostPerElement = 30;
// Channels are halved only after the input is down to this, so that rows keep an interior.
constexpr Index kSmallestScaledInput = 7;

bool halve_longest_axis(ConvProblem& problem, Index smallest) {
  ConvAxis* longest = nullptr;
  for (ConvAxis& axis : problem.axes) {
    ConvAxis halved = axis;
    halved.input = (axis.input + 1) / 2;
    const bool allowed = axis.input > smallest && output_size(halved, problem.transposed) >= 1;
    if (allowed && (longest == nullptr || axis.input > longest->input)) longest = &axis;
  }
  if (longest != nullptr) longest->input = (longest->input + 1) / 2;
  return longest != nullptr;
}

bool halve_most_channels(ConvProblem& problem) {
  Index in = problem.in_channels / problem.groups;
  Index out = problem.out_channels / problem.groups;
  Index& most = problem.groups > std::max(in, out) ? problem.groups : in > out ? in : out;
  if (most == 1) return false;
  most = (most + 1) / 2;
  problem.in_channels = in * problem.groups;
  problem.out_channels = out * problem.groups;
  return true;
}

bool halve_longest_kernel(ConvProblem& problem) {
  ConvAxis& longest = *std::ranges::max_element(problem.axes, {}, &ConvAxis::kernel);
  ConvAxis halved = longest;
  halved.kernel = (longest.kernel + 1) / 2;
  if (longest.kernel == 1 || output_size(halved, problem.transposed) < 1) return false;
  longest = halved;
  return true;
}

// Often at or next to a multiple of a vector's lanes.
Index random_count(Random& random, Index most) {
  const Index near_lanes = random.one_of({4, 8, 16, 24, 32, 48, 64}) + random.between(-1, 1);
  return random.chance(0.4) && near_lanes <= most ? near_lanes : random.between(1, most);
}

void set_channels(ConvProblem& problem, Index groups, Index in, Index out) {
  problem.groups = groups;
  problem.in_channels = groups * in;
  problem.out_channels = groups * out;
}

void choose_channels(ConvProblem& problem, Random& random) {
  const Index many = random_count(random, 70);
  const Index few = random.between(1, 3);
  const Index narrow = random.one_of({2, 3, 4, 8, 16});
  switch (random.between(0, 7)) {
    case 0:
      return set_channels(problem, many, 1, 1);
    case 1:
      return set_channels(problem, many, 1, few);
    case 2:
      return set_channels(problem, random.between(2, 20), narrow, narrow);
    case 3:
      return set_channels(problem, 1 + many % 9, narrow + few - 2, random.between(1, 20));
    case 4:
      return set_channels(problem, 1, few, many);
    case 5:
      return set_channels(problem, 1, many, few);
    default:
      return set_channels(problem, 1, many, random_count(random, 70));
  }
}

void choose_padding(ConvAxis& axis, bool transposed, Random& random) {
  const Index reach = (axis.kernel - 1) * axis.dilation;
  const Index style = random.between(0, 4);
  if (style <= 1) {
    axis.pad_begin = reach / 2;
    axis.pad_end = reach - reach / 2;
  } else if (style == 2) {
    axis.pad_begin = random.between(0, reach + 3);
    axis.pad_end = random.between(0, reach + 3);
  } else if (style == 3) {
    axis.pad_begin = random.between(0, reach);
  }
  if (transposed) axis.output_padding = random.between(0, std::max(axis.stride, axis.dilation) - 1);
  while (output_size(axis, transposed) < 1) ++axis.input;
}

ConvProblem draw_problem(Random& random) {
  ConvProblem problem{.batch = random.one_of({1, 1, 2, 3, 7}), .transposed = random.chance(0.3)};
  choose_channels(problem, random);
  const Index rank = random.one_of({1, 2, 2, 2, 3});
  const bool pointwise = random.chance(0.15);
  const bool strided = random.chance(0.45);
  const bool dilated = random.chance(0.25);
  for (Index i = 0; i < rank; ++i) {
    ConvAxis axis{.input = random_count(random, rank == 1 ? 300 : i == rank - 1 ? 70 : 12)};
    if (!pointwise)
      axis.kernel = random.one_of<Index>({1, 2, 3, 3, 3, 4, 5, 7, 8 + axis.input % 27});
    if (strided) axis.stride = random.one_of({1, 2, 2, 2, 3, 4, 9});
    if (dilated) axis.dilation = random.one_of({1, 2, 2, 3, 6, 17});
    if (!pointwise || random.chance(0.2)) choose_padding(axis, problem.transposed, random);
    problem.axes.push_back(axis);
  }
  return problem;
}

ConvProblem draw_winograd_problem(Random& random) {
  ConvProblem problem{.batch = random.one_of({1, 1, 2, 3}), .transposed = random.chance(0.25)};
  const Index in = 15 + random_count(random, 57);
  const Index out = random.chance(0.3) ? 16 * random.between(1, 5) : 15 + random_count(random, 57);
  set_channels(problem, random.one_of({1, 1, 1, 2, 3}), in, out);
  const Index kernel = random.one_of({3, 3, 3, 4, 5});
  if (random.chance(0.3)) {
    problem.axes.push_back(
        {.input = random.between(1, 7), .kernel = random.one_of<Index>({1, 2, 3, 3, kernel})});
  }
  problem.axes.push_back({.input = random.between(1, 18), .kernel = kernel});
  problem.axes.push_back({.input = random.between(1, 36), .kernel = kernel});
  const bool dilated = random.chance(0.25);
  for (ConvAxis& axis : problem.axes) {
    if (dilated) axis.dilation = random.one_of({1, 2, 3, 6});
    choose_padding(axis, problem.transposed, random);
  }
  return problem;
}

ConvProblem draw_band_problem(Random& random) {
  ConvProblem problem{.batch = random.one_of({1, 1, 2, 3}), .transposed = random.chance(0.3)};
  const Index width = random.one_of({1, 1, 1, 2, 4, 8, 16});
  const Index multiplier = width == 1 && random.chance(0.4) ? 2 : 1;
  const bool widens = random.chance(0.5);
  set_channels(problem, (31 + random_count(random, 50)) / width + (width > 1 ? 1 : 0),
               width * (widens ? 1 : multiplier), width * (widens ? multiplier : 1));
  if (random.chance(0.2)) {
    problem.axes.push_back({.input = random.between(1, 4), .kernel = random.between(1, 3)});
  }
  for (const Index most : {22, 9}) {
    problem.axes.push_back({.input = random.between(2, most),
                            .kernel = random.one_of({1, 2, 3, 3, 3, 4, 5, 6, 7, 8, 15})});
  }
  const bool strided = random.chance(0.4);
  const bool dilated = random.chance(0.3);
  for (ConvAxis& axis : problem.axes) {
    if (strided) axis.stride = random.one_of({1, 2, 2, 2, 3, 4});
    if (dilated) axis.dilation = random.one_of({1, 2, 3, 4});
    choose_padding(axis, problem.transposed, random);
  }
  return problem;
}

ConvProblem draw_within(ConvProblem (*draw)(Random&), Random& random, double max_cost) {
  while (true) {
    const ConvProblem problem = draw(random);
    if (padded_test_cost(problem) <= max_cost) return problem;
  }
}

}  // namespace

double test_cost(const ConvProblem& problem) {
  auto input = static_cast<double>(problem.batch * problem.in_channels);
  auto output = static_cast<double>(problem.batch * problem.out_channels);
  const Index in_per_group = problem.in_channels / problem.groups;
  auto weight = static_cast<double>(in_per_group * problem.out_channels);
  for (const ConvAxis& axis : problem.axes) {
    input *= static_cast<double>(axis.input);
    output *= static_cast<double>(output_size(axis, problem.transposed));
    weight *= static_cast<double>(axis.kernel);
  }
  const double pixels = problem.transposed ? input / static_cast<double>(problem.in_channels)
                                           : output / static_cast<double>(problem.out_channels);
  return pixels * weight + kCostPerElement * (input + output + weight);
}

double padded_test_cost(const ConvProblem& problem) {
  const Index in_per_group = problem.in_channels / problem.groups;
  auto products = static_cast<double>(problem.batch * in_per_group * problem.out_channels);
  for (const ConvAxis& axis : problem.axes) {
    const Index wide = problem.transposed ? output_size(axis, true) : axis.input;
    products *= static_cast<double>(wide * axis.kernel) / static_cast<double>(axis.stride);
  }
  return std::max(test_cost(problem), products);
}

ConvProblem scaled_down(ConvProblem problem, double max_cost, double (*cost)(const ConvProblem&)) {
  while (cost(problem) > max_cost) {
    if (problem.batch > 2) {
      problem.batch = (problem.batch + 1) / 2;
    } else if (!halve_longest_axis(problem, kSmallestScaledInput) &&
               !halve_most_channels(problem) && !halve_longest_kernel(problem)) {
      break;
    }
  }
  return problem;
}

ConvProblem random_problem(Random& random, double max_cost) {
  return draw_within(draw_problem, random, max_cost);
}

ConvProblem random_band_problem(Random& random, double max_cost) {
  return draw_within(draw_band_problem, random, max_cost);
}

ConvProblem random_winograd_problem(Random& random, double max_cost) {
  return draw_within(draw_winograd_problem, random, max_cost);
}

}  // namespace cliffless::testing
