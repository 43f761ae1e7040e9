#include "cpu/conv/staging/strip_weights.h"

namespace cliffless::conv {

StripWeights::StripWeights(const Correlation& problem, LaneAxes axes, Index width,
                           const Extents& size)
    : axes_(axes), width_(width) {
  Extents strip = weight_extents(problem, size);
  strip[axes.column] = width;
  Buffer buffer;
  // Fewer taps than a transposing copy takes must stay with their channel, to form a longer axis.
  if (has_taps_inside(problem) && problem.taps() < 4) {
    buffer.add(strip, {axes.column, kWidth, kHeight, kDepth, kIn});
  } else {
    buffer.add(strip, {axes.column, kIn, kWidth, kHeight, kDepth});
  }
  strip_step_ = buffer.floats;
  buffer.floats *= ceil_div(size[axes.column], width);
  buffer.add(size, {axes.outer});
  layout_ = buffer.layout;
  floats_ = buffer.floats;
}

kernels::StridedCopy StripWeights::strips_copy(const Correlation& problem, const Extents& size,
                                               Index strips, Index width) const {
  const Layout& from = problem.weight;
  const auto taps = [&](int dim) {
    return kernels::CopyAxis{problem.axes[dim].taps, from[dim], layout_[dim]};
  };
  const auto channels = [&](int dim) {
    return kernels::CopyAxis{size[dim], from[dim], layout_[dim]};
  };
  return {kernels::FarSide::kSource,
          {{width, from[axes_.column], 1},
           taps(kWidth),
           taps(kHeight),
           taps(kDepth),
           channels(kIn),
           {strips, from[axes_.column] * width_, strip_step_},
           channels(axes_.outer)}};
}

void StripWeights::pack(const Job& job, const float* weight, const Box& box, float* to) const {
  const Correlation& problem = job.problem;
  const Extents size = size_of(box);
  const Index whole = size[axes_.column] / width_;
  const float* const from = weight + weight_offset(problem.weight, box);
  strips_copy(problem, size, whole, width_).run(job.table(), from, to);
  strips_copy(problem, size, 1, size[axes_.column] % width_)
      .run(job.table(), from + whole * width_ * problem.weight[axes_.column],
           to + whole * strip_step_);
}

double StripWeights::pack_cycles(const Job& job, const Extents& size) const {
  const Index columns = size[axes_.column];
  return job.model.copy(strips_copy(job.problem, size, columns / width_, width_)) +
         job.model.copy(strips_copy(job.problem, size, 1, columns % width_));
}

}  // namespace cliffless::conv
