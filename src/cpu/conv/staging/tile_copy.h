#pragma once

// Dense layouts for tiles, and copies between layouts.

#include <initializer_list>

#include "cpu/conv/tiling.h"
#include "cpu/kernels/copy.h"

namespace cliffless::conv {

// A layout, and the floats that it takes.
struct Buffer {
  Layout layout;
  Index floats = 1;

  // Adds `dims` of `size`, innermost first, outside what is there.
  Buffer& add(const Extents& size, std::initializer_list<Dim> dims) {
    for (const Dim dim : dims) {
      layout.step[dim] = floats;
      floats *= size[dim];
    }
    return *this;
  }

  // Pads what is there so that repeats of it are aligned and spread over the cache's sets. Small
  // ones stay dense, so that runs over them can merge.
  Buffer& spread() {
    if (floats >= 2 * kLineFloats) floats = odd_lines(floats);
    return *this;
  }
};

// Pixels this far apart fall on a few cache sets, so that a column of them cannot stay in L1.
inline bool is_aliased(Index pixel_step) { return pixel_step % blocking::tiles::kFarFloats == 0; }

// A column of pixels this far apart is no stream to the hardware, so staging them may pay.
inline bool is_far_apart(Index pixel_step) { return pixel_step >= blocking::tiles::kFarFloats; }

// Pixels that hold `inner` and then `outer` channel dimensions.
inline Buffer channels_last_buffer(const Extents& size, Dim inner, Dim outer) {
  return Buffer().add(size, {inner, outer}).spread().add(size, {kWidth, kHeight, kDepth, kBatch});
}

// Copies `dims` of a tile of `size`.
inline kernels::StridedCopy tile_copy(kernels::FarSide far_side, DimSet dims, const Extents& size,
                                      const Layout& from, const Layout& to) {
  const auto axis = [&](int dim) {
    return kernels::CopyAxis{(dims >> dim & 1) != 0 ? size[dim] : 1, from[dim], to[dim]};
  };
  return {far_side,
          {axis(kWidth), axis(kHeight), axis(kDepth), axis(kOut), axis(kIn), axis(kGroup),
           axis(kBatch)}};
}

inline constexpr DimSet kWeightTensorSet = 0b1111110;

// Where the weights of the channels of `box` start.
inline Index weight_offset(const Layout& layout, const Box& box) {
  return box[kGroup].begin * layout[kGroup] + box[kOut].begin * layout[kOut] +
         box[kIn].begin * layout[kIn];
}

}  // namespace cliffless::conv
