#include "cpu/conv/types/float64_stage.h"

namespace cliffless::conv {

Float64Stage::Float64Stage(const Correlation& problem, const Extents& tile) : problem_(problem) {
  std::array<std::vector<std::pair<Index, Index>>, kPixelDims> places;  // A tap's class and shift.
  Index step = 1;
  for (int dim = kWidth; dim >= kBatch; --dim) {
    const Axis& axis = problem.axes[dim];
    Classes& classes = axes_[dim];
    // A tap that lies a whole tile beyond the last shares nothing with it.
    const Index period = axis.up == 1 ? axis.tap_period : 1;
    const bool shares = axis.up > 1 || axis.tap_shift < tile[dim];
    for (Index tap = 0; tap < axis.taps; ++tap) {
      if (!shares || tap < period) classes.origins.push_back(axis.origin(tap));
      const Index index = shares ? tap % period : tap;
      places[dim].emplace_back(index, (axis.origin(tap) - classes.origins[index]) / axis.stride);
      classes.length = std::max(classes.length, tile[dim] + places[dim].back().second);
    }
    steps_[dim] = std::exchange(step, step * classes.length);
  }
  for (int dim = kWidth; dim >= kBatch; --dim) {
    Classes& classes = axes_[dim];
    classes.step = std::exchange(step, step * std::ssize(classes.origins));
    for (const auto& [index, shift] : places[dim]) {
      classes.offsets.push_back(index * classes.step + shift * steps_[dim]);
    }
  }
  steps_[kIn] = odd_lines(2 * step) / 2;
}

Index Float64Stage::span(const Extents& size) const {
  Index length = 1;
  for (int dim = 0; dim < kPixelDims; ++dim) length += (size[dim] - 1) * steps_[dim];
  return length;
}

void Float64Stage::load(const double* in, const Box& grid, double* to) const {
  in += grid[kGroup].begin * problem_.in[kGroup];
  for (Index channel = grid[kIn].begin; channel < grid[kIn].end; ++channel, to += steps_[kIn]) {
    load_axis(kBatch, grid, in + channel * problem_.in[kIn], to);
  }
}

// A null `from` is padding.
void Float64Stage::load_axis(int dim, const Box& grid, const double* from, double* to) const {
  const Axis& axis = problem_.axes[dim];
  const Classes& classes = axes_[dim];
  const Index step = axis.stride * problem_.in[dim];
  for (const Index origin : classes.origins) {
    const Index first = origin + grid[dim].begin * axis.stride;
    Range present = inside(first, axis.stride, axis.in).within({0, classes.length});
    if (from == nullptr || present.empty()) present = {};
    const Index start = first * problem_.in[dim];
    if (dim == kWidth) {
      std::fill(to, to + present.begin, 0.0);
      for (Index i = present.begin; i < present.end; ++i) to[i] = from[start + i * step];
      std::fill(to + present.end, to + classes.length, 0.0);
    }
    for (Index i = 0; dim < kWidth && i < classes.length; ++i) {
      const bool is_present = i >= present.begin && i < present.end;
      load_axis(dim + 1, grid, is_present ? from + start + i * step : nullptr,
                to + i * steps_[dim]);
    }
    to += classes.step;
  }
}

}  // namespace cliffless::conv
