#include "cpu/conv/direct/segments.h"

namespace cliffless::conv {
namespace {

// Appends the segments of the phase that starts at output `first`.
Segment* add_phase(const Axis& axis, Range outputs, Index first, bool zero_padding, Segment* next) {
  const Phase phase = axis.phase(first % axis.up);
  const Index count = ceil_div(outputs.end - first, axis.up);
  const Segment whole{first - outputs.begin, first / axis.up - outputs.begin / axis.up, count,
                      phase};
  if (zero_padding || phase.taps == 0) {
    *next = whole;
    return next + 1;
  }
  const Index origin = axis.origin_of(phase, first);
  const Index spacing = axis.tap_spacing();
  for (Index i = 0; i < count;) {
    const Range reached = inside(origin + i * axis.stride, spacing, axis.in);
    const Range taps = Range{0, phase.taps}.within(reached);
    // The segment ends when an earlier tap enters the input or its last tap leaves it.
    Index end = count;
    if (reached.begin > 0) {
      const Index entering = std::min(reached.begin, phase.taps) - 1;
      end = std::min(end, ceil_div(-origin - entering * spacing, axis.stride));
    }
    if (!taps.empty()) {
      end = std::min(end, ceil_div(axis.in - origin - (taps.end - 1) * spacing, axis.stride));
    }
    *next++ = {whole.output + i * axis.up,
               whole.grid + i,
               end - i,
               {phase.first_tap + taps.begin * axis.tap_step(), taps.size()}};
    i = end;
  }
  return next;
}

}  // namespace

Index PixelRows::list(const Correlation& problem, const Block& block, const InputStage& input,
                      const Layout& output) const {
  in[0] = out[0] = 0;
  for (int dim = 0; dim < kPixelDims; ++dim) {
    in[0] += block[dim].grid * input.step(dim);
    out[0] += block[dim].output * output[dim];
  }
  Index rows = 1;
  for (int dim = kWidth; dim >= kBatch; --dim) {
    repeat_offsets(in, rows, block[dim].count, input.step(dim));
    repeat_offsets(out, rows, block[dim].count, output[dim] * problem.axes[dim].up);
    rows *= block[dim].count;
  }
  return rows;
}

void Segments::find(const Correlation& problem, const Box& box, bool zero_padding) {
  batch_ = {.count = box[kBatch].size(), .taps = {0, 1}};
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    const Axis& axis = problem.axes[dim];
    const Range outputs = box[dim];
    Segment* next = storage_[dim];
    const Index phases_end = std::min(outputs.end, outputs.begin + axis.up);
    for (Index first = outputs.begin; first < phases_end; ++first) {
      next = add_phase(axis, outputs, first, zero_padding, next);
    }
    found_[dim] = {storage_[dim], next};
  }
}

double Segments::typical_blocks(const Correlation& problem, const Extents& size,
                                bool zero_padding) {
  double blocks = 1;
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    const Axis& axis = problem.axes[dim];
    double segments = real(std::min(axis.up, size[dim]));
    if (!zero_padding && axis.is_padded()) {
      const Index before = std::max<Index>(-axis.origin(0), 0);
      const Index after =
          (axis.grid() - 1) * axis.stride + axis.origin(axis.taps - 1) + 1 - axis.in;
      const Index step = std::max(axis.stride, axis.tap_shift);
      const Index borders = ceil_div(before, step) + ceil_div(std::max<Index>(after, 0), step);
      segments *= 1 + real(std::min(borders, 2 * axis.taps)) / real(ceil_div(axis.out, size[dim]));
    }
    blocks *= std::min(segments, real(size[dim]));
  }
  return blocks;
}

}  // namespace cliffless::conv
