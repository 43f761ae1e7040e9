#pragma once

// Padding shortens the tap list: an axis falls into segments of outputs that use the same taps.

#include <span>

#include "cpu/conv/staging/input_stage.h"
#include "cpu/kernels/run_list.h"
#include "cpu/runtime/arena.h"

namespace cliffless::conv {

// `count` outputs of one phase, `up` apart.
struct Segment {
  Index output = 0;  // The first one, from the start of the tile.
  Index grid = 0;    // Its grid position, likewise.
  Index count = 0;
  Phase taps;
};

// The pixels that one segment per axis spans, indexed by Dim.
using Block = std::array<Segment, kPixelDims>;

// Adds a loop over the taps of a phase. run_of(tap) says where one starts in both operands.
template <class RunOf>
void repeat_taps(kernels::RunList& runs, const Axis& axis, const Phase& taps, const RunOf& run_of) {
  runs.repeat(taps.taps, [&](Index i) { return run_of(taps.first_tap + i * axis.tap_step()); });
}

// Rounding grows with the root of a sum's length, and is 1.5e-6 at this one.
inline constexpr Index kMostSumTerms = 8192;

// Cuts the taps of a sum over `channels` into pieces of at most kMostSumTerms terms, and calls
// visit(piece, its epilogue) for each.
template <class Visit>
void for_each_tap_piece(const Job& job, const std::array<Phase, kPixelDims>& taps, Index channels,
                        const kernels::Epilogue& epilogue, const Visit& visit) {
  const Correlation& problem = job.problem;
  const Index most = job.most_terms(kMostSumTerms);
  if (channels * taps[kDepth].taps * taps[kHeight].taps * taps[kWidth].taps <= most) {
    return visit(taps, epilogue);
  }
  Tiling pieces({1, taps[kDepth].taps, taps[kHeight].taps, taps[kWidth].taps, 1, 1, 1});
  for (Index dim = kWidth, terms = channels; dim >= kDepth; terms *= pieces.size[dim--]) {
    pieces.size[dim] = even_piece(pieces.total[dim], most / terms);
  }
  for (Index index = 0; index < pieces.count_over(kPixelSet); ++index) {
    Box box;
    pieces.place(index, kPixelSet, box);
    std::array<Phase, kPixelDims> piece;
    for (int dim = 0; dim < kPixelDims; ++dim) {
      piece[dim] = {taps[dim].first_tap + box[dim].begin * problem.axes[dim].tap_step(),
                    box[dim].size()};
    }
    visit(piece, epilogue.for_part(index, pieces.count_over(kPixelSet)));
  }
}

// Where each pixel of a block starts in the input and in the output.
struct PixelRows {
  PixelRows(const Extents& largest_tile, Arena& arena)
      : in(arena.take<Index>(pixels_of(largest_tile))),
        out(arena.take<Index>(pixels_of(largest_tile))) {}

  // Returns how many there are.
  Index list(const Correlation& problem, const Block& block, const InputStage& input,
             const Layout& output) const;

  Index* in;
  Index* out;
};

// The segments of a tile along its three spatial axes.
class Segments {
 public:
  Segments(const Extents& largest_tile, Arena& arena) {
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      storage_[dim] = arena.take<Segment>(largest_tile[dim]);
    }
  }

  // With `zero_padding`, no tap is dropped and each phase is one segment.
  void find(const Correlation& problem, const Box& box, bool zero_padding);

  // Calls visit(block) for each block of the tile.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (const Segment& depth : found_[kDepth]) {
      for (const Segment& height : found_[kHeight]) {
        for (const Segment& width : found_[kWidth]) {
          visit(Block{batch_, depth, height, width});
        }
      }
    }
  }

  // Roughly how many blocks a tile of `size` has.
  static double typical_blocks(const Correlation& problem, const Extents& size, bool zero_padding);

 private:
  Segment batch_;
  std::array<Segment*, kPixelDims> storage_{};
  std::array<std::span<const Segment>, kPixelDims> found_;
};

}  // namespace cliffless::conv
