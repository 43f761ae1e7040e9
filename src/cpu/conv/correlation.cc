#include "cpu/conv/correlation.h"

#include <numeric>
#include <utility>

namespace cliffless::conv {
namespace {

__extension__ using Wide = __int128;

// The x in [0, modulus) with value * x ≡ 1, for coprime arguments, by Euclid's algorithm.
Index inverse_modulo(Index value, Index modulus) {
  Index remainder = modulus;
  Index next_remainder = value % modulus;
  Index factor = 0;
  Index next_factor = 1;
  while (next_remainder != 0) {
    const Index quotient = remainder / next_remainder;
    remainder = std::exchange(next_remainder, remainder - quotient * next_remainder);
    factor = std::exchange(next_factor, factor - quotient * next_factor);
  }
  return (factor % modulus + modulus) % modulus;
}

// Drops parameters that have no effect, so that they hide no simpler form.
void normalize(Axis& axis, bool is_upward) {
  if (axis.out == 1) axis.stride = 1;
  // Spreading one input is the same at any stride. At the widest, no tap falls on padding.
  if (axis.in == 1 && axis.stride == 1 && is_upward) axis.up = std::max(axis.out, axis.taps);
  if (axis.taps == 1) axis.dilation = 1;
  const Index common = std::gcd(axis.dilation, axis.stride * axis.up);
  axis.tap_period = axis.stride * axis.up / common;
  axis.tap_shift = axis.dilation / common;
}

// Drops the taps at either end that only ever fall on padding.
void trim_taps(Correlation& c, int dim) {
  Axis& axis = c.axes[dim];
  const Index first = ceil_div(axis.pad - (axis.out - 1) * axis.stride, axis.dilation);
  const Index last = floor_div((axis.in - 1) * axis.up + axis.pad, axis.dilation);
  const Range used = Range{0, axis.taps}.within({first, last + 1});
  if (used.empty()) return;
  axis.taps = used.size();
  axis.pad -= used.begin * axis.dilation;
  c.weight_origin += used.begin * c.weight[dim];
}

bool is_pointwise(const Axis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.up == 1 && axis.pad == 0 && axis.in == axis.out;
}

void move_axis(Correlation& c, int from, int to) {
  c.axes[to] = std::exchange(c.axes[from], Axis{});
  for (Layout* layout : {&c.in, &c.out, &c.weight}) {
    layout->step[to] = std::exchange(layout->step[from], 0);
  }
}

// Joins neighbouring axes that the kernel does not span, and moves what is left inwards, so that
// a 1×1 convolution has one long axis and an n×1×1 one is not a stack of tiny rows.
void simplify_axes(Correlation& c) {
  int free = kWidth;
  for (int dim = kWidth; dim >= kDepth; --dim) {
    const Axis axis = c.axes[dim];
    if (is_pointwise(axis) && axis.out == 1) continue;
    const int inner = free + 1;
    if (free < kWidth && is_pointwise(axis) && is_pointwise(c.axes[inner]) &&
        c.in[dim] == c.axes[inner].in * c.in[inner] &&
        c.out[dim] == c.axes[inner].out * c.out[inner]) {
      c.axes[inner].out = c.axes[inner].in *= axis.in;
      c.axes[dim] = {};
      continue;
    }
    if (dim != free) move_axis(c, dim, free);
    --free;
  }
}

Layout activation_layout(const Dims& strides, Dim channel, Index channels) {
  Layout layout;
  layout.step[kBatch] = strides[0];
  layout.step[channel] = strides[1];
  layout.step[kGroup] = strides[1] * channels;
  for (std::size_t i = 2; i < strides.size(); ++i) {
    layout.step[kPixelDims + i - strides.size()] = strides[i];
  }
  return layout;
}

}  // namespace

Phase Axis::phase(Index remainder) const {
  if (up == 1) return {0, taps};
  // Solves remainder + tap * dilation - pad ≡ 0 (mod up).
  const Index common = up / tap_period;
  const Index wanted = ((pad - remainder) % up + up) % up;
  if (wanted % common != 0) return {};
  const Index inverse = tap_shift == 1 ? 1 : inverse_modulo(tap_shift, tap_period);
  const auto first = static_cast<Index>(Wide{wanted / common} * inverse % tap_period);
  return first < taps ? Phase{first, ceil_div(taps - first, tap_period)} : Phase{};
}

bool Axis::is_padded() const {
  return origin(0) < 0 || (grid() - 1) * stride + origin(taps - 1) >= in;
}

double Axis::products() const {
  // A very long kernel is sampled: this feeds estimates alone.
  constexpr Index kSamples = 32;
  const Index step = ceil_div(taps, kSamples);
  double sum = 0;
  for (Index tap = 0; tap < taps; tap += step) {
    sum += real(Range{0, grid()}.within(inside(origin(tap), stride, in)).size());
  }
  return sum * real(taps) / real(ceil_div(taps, step));
}

Extents Correlation::extents() const {
  return {batch,  axes[kDepth].out, axes[kHeight].out, axes[kWidth].out,
          groups, out_channels,     in_channels};
}

Index Correlation::phases() const {
  Index phases = 1;
  for (const Axis& axis : axes) phases *= std::min(axis.up, axis.out);
  return phases;
}

bool Correlation::is_padded() const {
  return axes[kDepth].is_padded() || axes[kHeight].is_padded() || axes[kWidth].is_padded();
}

double Correlation::in_floats() const {
  double floats = real(groups * in_channels);
  for (const Axis& axis : axes) floats *= real(axis.in);
  return floats;
}

double Correlation::out_floats() const {
  return real(pixels_of(extents())) * real(groups * out_channels);
}

double Correlation::useful_share() const {
  double share = 1;
  for (const Axis& axis : axes) {
    if (axis.is_padded()) share *= axis.products() / real(axis.grid()) / real(axis.taps);
  }
  return share;
}

Correlation lower(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides) {
  // A transposed convolution is a plain one with its ends swapped. The plain one's "large" tensor
  // is its input, and the weight's first axis counts the channels of its "small" one.
  struct End {
    Dims shape;
    Dims strides;
  };
  End large{problem.input_shape(), strides.input};
  End small{problem.output_shape(), strides.output};
  if (problem.transposed) std::swap(large, small);
  const bool upward =
      pass != ConvPass::kGradWeight && (pass == ConvPass::kGradInput) != problem.transposed;
  const End& in = upward ? small : large;
  const End& out = upward ? large : small;

  Correlation c{.batch = problem.batch,
                .groups = problem.groups,
                .in_channels = in.shape[1] / problem.groups,
                .out_channels = out.shape[1] / problem.groups};
  c.axes[kBatch].in = c.axes[kBatch].out = problem.batch;
  c.in = activation_layout(in.strides, kIn, c.in_channels);
  c.out = activation_layout(out.strides, kOut, c.out_channels);
  c.weight.step[upward ? kIn : kOut] = strides.weight[0];
  c.weight.step[upward ? kOut : kIn] = strides.weight[1];
  c.weight.step[kGroup] = strides.weight[0] * (small.shape[1] / problem.groups);

  for (std::size_t i = 0; i < problem.axes.size(); ++i) {
    const ConvAxis& given = problem.axes[i];
    const std::size_t dim = kPixelDims + i - problem.axes.size();
    Axis& axis = c.axes[dim];
    axis = {.in = in.shape[i + 2],
            .out = out.shape[i + 2],
            .taps = given.kernel,
            .dilation = given.dilation,
            .pad = given.pad_begin};
    (upward ? axis.up : axis.stride) = given.stride;
    c.weight.step[dim] = strides.weight[i + 2];
    if (upward) {
      axis.pad = (given.kernel - 1) * given.dilation - given.pad_begin;
      c.weight_origin += (given.kernel - 1) * c.weight[static_cast<int>(dim)];
      c.weight.step[dim] *= -1;
    }
    if (pass != ConvPass::kGradWeight) trim_taps(c, static_cast<int>(dim));
    normalize(axis, upward);
  }
  simplify_axes(c);
  return c;
}

}  // namespace cliffless::conv
