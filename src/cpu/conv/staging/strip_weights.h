#pragma once

#include "cpu/conv/direct/lane_axes.h"

namespace cliffless::conv {

// Weights packed for the contract kernel: [outer][strip][tap][input channel][column of the strip].
class StripWeights {
 public:
  // Room for the channels of `size`, in strips of `width` columns.
  StripWeights(const Correlation& problem, LaneAxes axes, Index width, const Extents& size);

  Index floats() const { return floats_; }
  Index strip_step() const { return strip_step_; }
  Index step(int dim) const { return layout_[dim]; }

  // Where the channels of `box` start. Its first column starts a strip.
  Index offset(const Box& box) const {
    return box[axes_.outer].begin * layout_[axes_.outer] + box[kIn].begin * layout_[kIn] +
           box[axes_.column].begin / width_ * strip_step_;
  }

  // Packs the channels of `box` to `to`.
  void pack(const Job& job, const float* weight, const Box& box, float* to) const;
  double pack_cycles(const Job& job, const Extents& size) const;

 private:
  kernels::StridedCopy strips_copy(const Correlation& problem, const Extents& size, Index strips,
                                   Index width) const;

  LaneAxes axes_;
  Index width_;
  Layout layout_;
  Index strip_step_;
  Index floats_;
};

}  // namespace cliffless::conv
