#pragma once

#include "cpu/conv/staging/tile_copy.h"
#include "cpu/conv/staging/weight_copy.h"

namespace cliffless::conv {

// Shares out a weight gradient. Its tiles of pixels are grouped into splits, whose number depends
// on the shape alone; each split is summed on its own, and the splits are then added in order.
class SplitK {
 public:
  struct Costs {
    double work = 0;       // Cycles for the whole job.
    double per_split = 0;  // Cycles that each split spends on finishing its sums.
  };

  // The splits that a job of this size can afford, if it has that many tiles of pixels.
  static Index wanted(const Job& job, const Tiling& tiling, Costs costs);

  SplitK() = default;

  // `partial` is the layout of one split's sums: best that of the tiles handed to write().
  SplitK(const Tiling& tiling, Index wanted, const Buffer& partial);

  Index count() const { return count_; }
  Index partial_floats() const { return count_ > 1 ? count_ * partial_step_ : 0; }
  double cycles(const Job& job, const Extents& size, const Layout& tile) const;

  // The tiles of pixels in a split.
  Range tiles(Index split) const {
    const auto start = [&](Index i) {
      return i * (tiles_ / count_) + std::min(i, tiles_ % count_);
    };
    return {start(split), start(split + 1)};
  }

  struct Targets {
    float* partials;
    float* result;
  };

  // Hands in a split's sums for the channels of `box`.
  void write(const Job& job, Targets targets, Index split, const Box& box,
             WeightView<const float> tile) const;

  // Adds the splits up, once all are written.
  void finish(const Job& job, Targets targets, const Team& team) const;
  TaskGraph finishing(const Job& job, int workers) const;

 private:
  double adding_cycles(const Job& job) const;

  Index count_ = 1;
  Index tiles_ = 1;
  Buffer partial_;
  Index partial_step_ = 0;
};

}  // namespace cliffless::conv
