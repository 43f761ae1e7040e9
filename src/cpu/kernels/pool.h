#pragma once

// Each pooling pass makes a result element from a window of source elements. Going forward, the
// source is the input. Going back, it is the output's gradient, and the window of an input element
// holds the outputs that it reaches. A plane is one channel of one image.

#include <array>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"

namespace cliffless::kernels {

// The positions of the maxima within their planes. At most one pointer is set.
struct Winners {
  Index* full = nullptr;
  std::uint16_t* low = nullptr;  // The low bits alone.

  bool exist() const { return full != nullptr || low != nullptr; }
  Winners operator+(Index offset) const {
    return {full == nullptr ? nullptr : full + offset, low == nullptr ? nullptr : low + offset};
  }
};

// Offsets are those of the tile's first column. So is `index`, a position in the input's plane.
struct SourceRow {
  Index offset;
  Index winner_offset;  // Going back.
  Index index;          // Going forward.
  float weight;         // Going back.
};

struct ResultRow {
  Index offset;
  Index winner_offset;  // Going forward.
  Index index;          // Going back.
  float divisor;        // Going forward.
  std::span<const SourceRow> sources;
  Range reach;  // From the lowest offset of these to the highest.
};

// The windows of a tile's result columns, counted from its first source column. The arrays are
// filled up to whole vectors with copies of their last entry.
struct ColumnWindows {
  Index count = 0;
  Index sources = 0;  // How many source columns the tile has.
  std::int32_t dilation = 1;
  std::int32_t* origin = nullptr;  // The first tap, which may be padding.
  std::int32_t* begin = nullptr;   // The first tap that is not.
  std::int32_t* end = nullptr;
  float* divisor = nullptr;  // Going forward.
  float* weight = nullptr;   // Going back, per source column, with a vector to spare.
};

// How the origins of a vector of neighbouring windows lie in memory.
enum class Spacing : std::uint8_t {
  kAdjacent,
  kAlternate,
  kNear,  // All within one vector's length.
  kAny,
};

// One vector of result columns.
struct Strip {
  std::int32_t taps;  // Of its longest window, from the origin.
  Spacing spacing;
  bool is_ragged;  // Some lane has fewer.
};

struct PoolSteps {
  Index plane = 0;
  Index column = 0;
};

// The same rows and columns of several planes.
struct PoolTile {
  const float* source = nullptr;
  float* result = nullptr;
  Winners winners;
  Index planes = 0;
  PoolSteps source_steps;
  PoolSteps result_steps;
  PoolSteps winner_steps;
  std::span<const ResultRow> rows;
  ColumnWindows columns;
  const Strip* strips = nullptr;
  Range strip_reach;    // The source columns that unmasked loads of the strips would touch.
  Range readable;       // The offsets from `source` that lie within its tensor.
  bool stream = false;  // The result's planes are adjacent, in whole lines, and bypass the cache.
};

// Three nested loops, outermost first.
using PoolLoops = std::array<Index, 3>;

// The gradient of max pooling for consecutive positions of several planes: each starts as zero, and
// gains the gradients of the outputs that it won, in their order.
struct PoolScatter {
  static constexpr Index kSpare = 32;  // Takes what falls outside, and the overhang of vectors.

  const float* source = nullptr;
  Winners winners;
  float* result = nullptr;
  float* buffer = nullptr;  // A float per position, and kSpare.
  Index first = 0;          // The first position.
  Index planes = 0;
  Index source_plane = 0;
  Index winner_plane = 0;
  Index result_plane = 0;
  PoolLoops outputs{};
  PoolLoops source_steps{};
  PoolLoops winner_steps{};
  PoolLoops inputs{};
  PoolLoops result_steps{};
  bool stream = false;
};

// Makes element i, in place, the winner of the elements i + offsets[w], which rise from 0. Whole
// vectors are read and written, beyond `count`.
struct RunningMax {
  static constexpr int kMostWindows = 4;

  float* values = nullptr;
  std::int32_t* positions = nullptr;  // May be null.
  Index count = 0;
  int windows = 0;
  std::array<Index, kMostWindows> offsets{};
};

// Named by what fills the lanes. Gathered offsets must fit in 32 bits.
struct PoolKernels {
  using Kernel = void (*)(const PoolTile&);

  Index lanes = 0;
  Kernel max_by_planes = nullptr;
  Kernel average_by_planes = nullptr;
  Kernel max_grad_by_planes = nullptr;  // Winners and results: adjacent planes, a vector or more.
  Kernel average_grad_by_planes = nullptr;
  Kernel max_by_columns = nullptr;
  Kernel average_by_columns = nullptr;
  Kernel average_grad_by_columns = nullptr;
  Kernel max_by_taps = nullptr;  // A window's taps are adjacent, and a vector or more.
  Kernel average_by_taps = nullptr;
  Kernel average_grad_by_taps = nullptr;  // One source column reaches a dense row of results.
  void (*scatter)(const PoolScatter&) = nullptr;
  void (*running_max)(const RunningMax&) = nullptr;
};

}  // namespace cliffless::kernels
