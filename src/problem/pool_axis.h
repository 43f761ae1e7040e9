#pragma once

#include "base/arithmetic.h"
#include "cliffless/pool.h"

namespace cliffless::pool {

// Kernels hold distances along an axis, and within a window, in 32-bit lanes.
inline constexpr Index kLongestReach = Index{1} << 30;

// The taps of a window are origin + i * dilation. Those in [begin, end) are not padding.
struct Window {
  Index origin;
  Index begin;
  Index end;
};

// The windows along one axis.
struct Axis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;  // If adaptive, no window is longer.
  Index stride = 1;  // If adaptive, no step is longer.
  Index dilation = 1;
  Index pad = 0;
  bool is_adaptive = false;

  static Axis of(const PoolAxis& axis, bool ceil_mode) {
    if (const Index output = axis.adaptive_output; output != 0) {
      const Index step = ceil_div(axis.input, output);
      const bool is_uneven = axis.input % output != 0;
      return {axis.input, output, is_uneven ? step + 1 : step, step, 1, 0, is_uneven};
    }
    Axis result{axis.input, 0, axis.kernel, axis.stride, axis.dilation, axis.pad};
    const Index room = axis.input + 2 * axis.pad - result.extent();
    result.output = 1 + (ceil_mode ? ceil_div(room, axis.stride) : floor_div(room, axis.stride));
    // The last window must start before the padding does.
    if (ceil_mode && (result.output - 1) * axis.stride >= axis.input + axis.pad) --result.output;
    return result;
  }

  Index extent() const { return (kernel - 1) * dilation + 1; }
  bool is_whole() const { return output == 1 && kernel == input && dilation == 1 && pad == 0; }

  Window window(Index at) const {
    if (is_adaptive) {
      const Index begin = at * input / output;
      return {begin, begin, ceil_div((at + 1) * input, output)};
    }
    const Index origin = at * stride - pad;
    const Index begin = origin >= 0 ? origin : origin + round_up(-origin, dilation);
    return {origin, begin, std::min(input, origin + extent())};
  }

  // The outputs whose windows span input `at`.
  Window reached_from(Index at) const {
    if (is_adaptive) {
      const Index begin = at * output / input;
      return {begin, begin, ceil_div((at + 1) * output, input)};
    }
    const Index origin = ceil_div(at + pad - extent() + 1, stride);
    const Index end = std::min(output, (at + pad) / stride + 1);
    return {origin, std::clamp<Index>(origin, 0, end), end};
  }

  // No input reaches more outputs than this.
  Index most_reached() const {
    return std::min(output, is_adaptive ? ceil_div(output, input) + 1 : ceil_div(extent(), stride));
  }

  // What this axis gives to the divisor of an average.
  Index count(Index at, bool includes_pad) const {
    const Window taps = window(at);
    if (is_adaptive || !includes_pad) return taps.end - taps.begin;
    return std::min(kernel, input + pad - taps.origin);
  }
};

}  // namespace cliffless::pool
