#include "cpu/conv/winograd/guard.h"

#include <cmath>

#include "cpu/conv/tiling.h"

namespace cliffless::conv {
namespace {

bool is_integer(float value) {
  constexpr float kAllAreIntegers = 1 << 23;
  return !(std::abs(value) < kAllAreIntegers) ||
         static_cast<float>(static_cast<int>(value)) == value;
}

// Judges by a scattered sample: taking other data for integers costs time, and nothing else.
bool seems_integer(const float* values, const Layout& layout, const Extents& size) {
  constexpr Index kSamples = 256;
  std::uint64_t state = 0;
  for (Index sample = 0; sample < kSamples; ++sample) {
    Index offset = 0;
    for (int dim = 0; dim < kDims; ++dim) {
      state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's generator.
      offset += static_cast<Index>(state >> 16) % size[dim] * layout[dim];
    }
    if (!is_integer(values[offset])) return false;
  }
  return true;
}

Index count_faint_taps(const Correlation& problem, const float* weights, Dim dim, float least) {
  const Layout& layout = problem.weight;
  const Index step = layout[dim == kIn ? kOut : kIn];
  const Index others = dim == kIn ? problem.out_channels : problem.in_channels;
  Index faint = 0;
  for (Index z = 0; z < problem.axes[kDepth].taps; ++z) {
    for (Index y = 0; y < problem.axes[kHeight].taps; ++y) {
      for (Index x = 0; x < problem.axes[kWidth].taps; ++x) {
        const float* const tap =
            weights + z * layout[kDepth] + y * layout[kHeight] + x * layout[kWidth];
        Index other = 0;
        while (other < others && std::abs(tap[other * step]) < least) ++other;
        faint += other == others ? 1 : 0;
      }
    }
  }
  return faint;
}

}  // namespace

bool weights_suit_winograd(const Correlation& problem, const float* weights) {
  Extents size = problem.extents();
  for (int dim = 0; dim < kPixelDims; ++dim) size[dim] = problem.axes[dim].taps;
  if (seems_integer(weights, problem.weight, size)) return false;
  constexpr float kLeastNormal = std::numeric_limits<float>::min();
  for (Index group = 0; group < problem.groups; ++group) {
    for (const Dim dim : {kIn, kOut}) {
      for (Index channel = 0; channel < size[dim]; ++channel) {
        const Index offset = group * problem.weight[kGroup] + channel * problem.weight[dim];
        const Index zeros = count_faint_taps(problem, weights + offset, dim, kLeastNormal);
        if (zeros > 0 && zeros < problem.taps()) return false;
      }
    }
  }
  return true;
}

bool operands_suit_winograd_grad(const Correlation& problem, const Operands& operands) {
  Extents inputs = problem.extents();
  for (int dim = 0; dim < kPixelDims; ++dim) inputs[dim] = problem.axes[dim].in;
  return !seems_integer(operands.in, problem.in, inputs) ||
         !seems_integer(operands.other, problem.out, problem.extents());
}

bool has_faint_tap(const Correlation& problem, const float* weights, Dim dim, float least) {
  return count_faint_taps(problem, weights, dim, least) > 0;
}

}  // namespace cliffless::conv
