#include "problem/resample.h"

#include <cmath>
#include <ranges>

#include "base/text.h"

namespace cliffless {
namespace {

// Keys's cubic kernel, within one input of its centre and beyond.
constexpr float kSharpness = -0.75f;
float near_weight(float x) { return ((kSharpness + 2) * x - (kSharpness + 3)) * x * x + 1; }
float far_weight(float x) { return (((x - 5) * x + 8) * x - 4) * kSharpness; }

}  // namespace

ResampleTaps ResampleAxis::taps(Index at) const {
  if (is_identity()) return {.inputs = {at}};
  const auto clamped = [&](Index index) { return std::clamp<Index>(index, 0, input - 1); };
  const auto place = static_cast<float>(at);
  if (method == Interpolation::kNearest) {
    return {.inputs = {clamped(static_cast<Index>(place * step))}};
  }
  // The product is exact in a double, so this rounds once, like a fused multiply-add.
  float position =
      aligns_corners ? step * place : static_cast<float>(double{step} * (place + 0.5f) - 0.5);
  if (method == Interpolation::kLinear) position = std::max(position, 0.0f);
  const Index left = std::min(position < 0 ? -1 : static_cast<Index>(position), input - 1);
  const float past = std::clamp(position - static_cast<float>(left), 0.0f, 1.0f);
  if (method == Interpolation::kLinear) return {2, {left, clamped(left + 1)}, {1 - past, past}};
  return {4,
          {clamped(left - 1), clamped(left), clamped(left + 1), clamped(left + 2)},
          {far_weight(past + 1), near_weight(past), near_weight(1 - past), far_weight(2 - past)}};
}

Range ResampleAxis::inputs_of(Range outputs) const {
  const ResampleTaps last = taps(outputs.end - 1);
  return {taps(outputs.begin).inputs[0], last.inputs[last.count - 1] + 1};
}

Range ResampleAxis::outputs_of(Range inputs) const {
  if (is_identity()) return inputs;
  const auto all = std::views::iota(Index{0}, output);
  const auto count_while = [&](const auto& holds) {
    return static_cast<Index>(std::ranges::partition_point(all, holds) - all.begin());
  };
  return {count_while([&](Index at) { return inputs_of({at, at + 1}).end <= inputs.begin; }),
          count_while([&](Index at) { return taps(at).inputs[0] < inputs.end; })};
}

void ResampleProblem::validate() const {
  constexpr double kMostElements = 0x1p60;
  if (shape.size() < 3 || size.size() + 2 != shape.size() || scales.size() != size.size()) {
    fail("resample: the input is ", shape, ", which does not fit the output size ", size, " and ",
         counted(std::ssize(scales), "scale"));
  }
  double elements = real(shape[0]) * real(shape[1]);
  for (std::size_t axis = 0; axis < size.size(); ++axis) {
    if (shape[0] < 0 || std::min({shape[1], shape[axis + 2], size[axis]}) < 1) {
      fail("resample: the input is ", shape, " and the output size ", size,
           ", but only the batch may be empty");
    }
    if (!(scales[axis] == 0 || (scales[axis] > 0x1p-20 && scales[axis] < 0x1p40))) {
      fail("resample: a scale is ", scales[axis], ", but must be a positive number");
    }
    elements *= real(size[axis]);
  }
  if (elements > kMostElements) fail("resample: the output size ", size, " overflows");
}

Dims ResampleProblem::output_shape() const {
  validate();
  Dims output{shape[0], shape[1]};
  for (const Index extent : size) output.push_back(extent);
  return output;
}

std::vector<ResampleAxis> ResampleProblem::axes() const {
  const Dims output = output_shape();
  std::vector<ResampleAxis> all;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    ResampleAxis& added = all.emplace_back(method, aligns_corners, shape[axis], output[axis]);
    if (axis < 2 || (added.input == added.output && scales[axis - 2] == 0)) continue;
    const auto ratio = [](Index a, Index b) {
      return static_cast<float>(a) / static_cast<float>(b);
    };
    if (aligns_corners && method != Interpolation::kNearest) {
      added.step = added.output > 1 ? ratio(added.input - 1, added.output - 1) : 0;
    } else {
      const double scale = scales[axis - 2];
      added.step = scale > 0 ? static_cast<float>(1 / scale) : ratio(added.input, added.output);
    }
  }
  return all;
}

std::string ResampleProblem::to_string() const {
  return text(std::array{"nearest", "linear", "cubic"}[static_cast<std::size_t>(method)],
              " resample ", shape, " → ", size, aligns_corners ? " corners aligned" : "");
}

}  // namespace cliffless
