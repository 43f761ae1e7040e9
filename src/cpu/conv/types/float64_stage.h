#pragma once

#include <vector>

#include "cpu/conv/tiling.h"

namespace cliffless::conv {

// A tile of a float64 input, as planes with their padding. Along each axis the taps fall into
// *classes*, each with a copy of its own, in which a tap is a plain shift. So a tap reads the
// inputs of neighbouring grid positions from neighbouring places, whatever the stride.
class Float64Stage {
 public:
  // `tile` counts grid positions.
  Float64Stage(const Correlation& problem, const Extents& tile);

  // Of one grid position, or of one channel.
  Index step(int dim) const { return steps_[dim]; }
  Index tap_offset(int dim, Index tap) const { return axes_[dim].offsets[tap]; }

  // From the first grid position of a box to its last.
  Index span(const Extents& size) const;

  void load(const double* in, const Box& grid, double* to) const;

 private:
  struct Classes {
    std::vector<Index> origins;  // The input that each has at grid position 0.
    std::vector<Index> offsets;  // Of each tap.
    Index length = 0;
    Index step = 0;
  };

  void load_axis(int dim, const Box& grid, const double* from, double* to) const;

  const Correlation& problem_;
  std::array<Classes, kPixelDims> axes_;
  Extents steps_{};
};

}  // namespace cliffless::conv
