#pragma once

// Every pass of every convolution is lowered to one form, with three spatial axes:
//   out[n, g, o, p] = Σ over channels i and taps t of
//                     in[n, g, i, source(p, t)] * weight[g, o, i, t]
// A weight gradient solves the same form for `weight`.

#include <array>

#include "base/arithmetic.h"
#include "cliffless/conv.h"

namespace cliffless::conv {

// The dimensions that work is cut along. The first four say where a pixel is.
enum Dim : int { kBatch, kDepth, kHeight, kWidth, kGroup, kOut, kIn };
inline constexpr int kPixelDims = 4;
inline constexpr int kDims = 7;

using Extents = std::array<Index, kDims>;
using Box = std::array<Range, kDims>;

// The taps that reach the outputs with one remainder modulo `up`.
struct Phase {
  Index first_tap = 0;
  Index taps = 0;
};

// source(p, t) = (p * stride + t * dilation - pad) / up, where that is whole and inside the input.
// At most one of `stride` and `up` exceeds 1. Output p lies at grid position p / up.
struct Axis {
  Index in = 1;
  Index out = 1;
  Index taps = 1;
  Index stride = 1;
  Index up = 1;
  Index dilation = 1;
  Index pad = 0;

  // Taps `tap_period` apart read inputs `tap_shift` grid positions apart, in the same phase.
  Index tap_period = 1;
  Index tap_shift = 1;

  Index grid() const { return ceil_div(out, up); }
  Range grid_of(Range outputs) const { return {outputs.begin / up, ceil_div(outputs.end, up)}; }

  // The input that a tap reads at grid position 0.
  Index origin(Index tap) const {
    return up == 1 ? tap * dilation - pad : ceil_div(tap * dilation - pad, up);
  }
  Index halo() const { return origin(taps - 1) - origin(0); }
  Index tap_step() const { return up == 1 ? 1 : tap_period; }  // Within a phase.
  Phase phase(Index remainder) const;
  // From one tap of a phase to the next, in inputs.
  Index tap_spacing() const { return up == 1 ? dilation : tap_shift; }
  // The classes that a phase's taps fall into; those of one class read the same inputs at a shift.
  Index tap_classes() const { return up == 1 ? tap_period : 1; }
  // Where the first tap of an output's phase reads.
  Index origin_of(const Phase& phase, Index output) const {
    return output / up * stride + origin(phase.first_tap);
  }

  bool is_padded() const;
  // The pairs of an output and a tap that read the input and not its padding.
  double products() const;
};

// A tensor's stride along each dimension; zero along those it lacks.
struct Layout {
  Extents step{};

  Index operator[](int dim) const { return step[dim]; }
  Index offset(const Box& box) const {
    Index offset = 0;
    for (int dim = 0; dim < kDims; ++dim) offset += box[dim].begin * step[dim];
    return offset;
  }
};

struct Correlation {
  Index batch = 1;
  Index groups = 1;
  Index in_channels = 1;  // Of one group, as is the next.
  Index out_channels = 1;
  std::array<Axis, kPixelDims> axes;  // Indexed by Dim: the batch is an axis with one tap.

  Layout in;
  Layout out;
  Layout weight;            // Its spatial dimensions are the taps.
  Index weight_origin = 0;  // Where tap 0 is, since taps may run backwards.

  Extents extents() const;  // Of the output, with the input channels.
  Index taps() const { return axes[kDepth].taps * axes[kHeight].taps * axes[kWidth].taps; }
  Index phases() const;
  double phase_taps() const { return real(taps()) / real(phases()); }  // On average.
  Index weights() const { return groups * out_channels * in_channels * taps(); }
  bool is_padded() const;
  double in_floats() const;
  double out_floats() const;
  // The first output channel of `box`, counted over all groups.
  Index channel_of(const Box& box) const {
    return box[kGroup].begin * out_channels + box[kOut].begin;
  }

  // The share of all pairs of an output and a tap of its phase that do not fall on padding.
  double useful_share() const;
};

Correlation lower(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides);

inline Index pixels_of(const Extents& size) {
  return size[kBatch] * size[kDepth] * size[kHeight] * size[kWidth];
}

inline double output_floats(const Extents& size) {
  return real(pixels_of(size)) * real(size[kGroup] * size[kOut]);
}

inline double weight_floats(const Correlation& problem, const Extents& size) {
  return real(size[kGroup] * size[kOut]) * real(size[kIn] * problem.taps());
}

// `size` with the taps in place of the pixels.
inline Extents weight_extents(const Correlation& problem, Extents size) {
  for (int dim = 0; dim < kPixelDims; ++dim) size[dim] = problem.axes[dim].taps;
  return size;
}

// Whether the weights hold the taps of each input channel together.
inline bool has_taps_inside(const Correlation& problem) {
  return problem.weight[kWidth] == 1 && problem.weight[kIn] == problem.taps();
}

inline Extents size_of(const Box& box) {
  Extents size{};
  for (int dim = 0; dim < kDims; ++dim) size[dim] = box[dim].size();
  return size;
}

inline Box box_of(const Extents& size) {
  Box box;
  for (int dim = 0; dim < kDims; ++dim) box[dim] = {0, size[dim]};
  return box;
}

}  // namespace cliffless::conv
