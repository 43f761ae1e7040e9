#pragma once

// What the Winograd schedules share. The transform covers the height and the width; taps along the
// depth are summed directly, over slices that are each transformed once.

#include "cpu/conv/staging/input_stage.h"

namespace cliffless::conv {

inline StageOptions winograd_staging(const Correlation& problem) {
  return {.arrangement = problem.in[kIn] == 1 ? Arrangement::kInPlace : Arrangement::kChannelsLast,
          .may_unfold = false};
}

// Channels in pieces of `width`. A transform needs a whole vector, so a smaller remainder joins the
// last piece.
struct ChannelPieces {
  Index channels;
  Index width;
  Index lanes;

  Index count() const { return std::max<Index>((channels + width - lanes) / width, 1); }
  Range channels_of(Range pieces) const {
    return {pieces.begin * width, pieces.end == count() ? channels : pieces.end * width};
  }
  // The most channels that so many pieces hold.
  Index most(Index pieces) const {
    return std::min(channels, pieces * width + std::max<Index>(channels - count() * width, 0));
  }
};

// Cuts boxes of outputs into the squares that are transformed. Under dilation the squares
// interleave: a cell of outputs × dilation positions holds `dilation` of them along each axis.
class WinogradTiles {
 public:
  WinogradTiles(const Correlation& problem, const kernels::WinogradKernels& kernels)
      : problem_(problem), kernels_(kernels) {}

  Index cell(int dim) const { return kernels_.outputs * problem_.axes[dim].dilation; }

  Index points() const { return Index{kernels_.points()} * kernels_.points(); }
  Index points_and_peak() const { return points() + 1; }

  Index per_slice(const Extents& size) const { return along(kHeight, size) * along(kWidth, size); }
  Index output_tiles(const Extents& size) const {
    return size[kBatch] * size[kDepth] * per_slice(size);
  }
  Index input_slices(const Extents& size) const {
    return size[kDepth] + problem_.axes[kDepth].halo();
  }
  Index input_tiles(const Extents& size) const {
    return size[kBatch] * input_slices(size) * per_slice(size);
  }

  // Each lists the tiles by image, slice, row and column into `storage`, and sets the transform's
  // tiles and steps in the image.
  void list_inputs(const InputStage& input, const Box& box, kernels::WinogradTile* storage,
                   kernels::WinogradTransform& transform) const;
  void list_outputs(const Layout& layout, const Extents& size, kernels::WinogradTile* storage,
                    kernels::WinogradTransform& transform) const;

  std::string describe() const;

 private:
  // An image, and the positions of it that exist, counted from the start of the box.
  struct Image {
    Layout layout;
    std::array<Range, kPixelDims> present;
    Index slices;
    int square;
  };

  Index along(int dim, const Extents& size) const {
    return size[dim] / cell(dim) * problem_.axes[dim].dilation +
           std::min(size[dim] % cell(dim), problem_.axes[dim].dilation);
  }

  void list(const Image& image, const Extents& size, kernels::WinogradTile* storage,
            kernels::WinogradTransform& transform) const;

  const Correlation& problem_;
  const kernels::WinogradKernels& kernels_;
};

// Points of tiles in the Winograd domain: [point][tile][channel].
struct PointBuffer {
  PointBuffer() = default;
  PointBuffer(Index points, Index tiles, Index tile_floats)
      : tile_step(tile_floats),
        point_step(odd_lines(tiles * tile_floats)),
        floats(points * point_step) {}

  Index tile_step = 0;
  Index point_step = 0;
  Index floats = 0;
};

// A whole square at the start of an image.
inline constexpr kernels::WinogradTile kWholeTile{0, 0xff, 0xff};

// Calls add(kernels) for each transform that applies to the job.
template <class Add>
void for_each_winograd(const Job& job, const Add& add) {
  const Correlation& problem = job.problem;
  if (problem.in_channels < job.lanes() || problem.out_channels < job.lanes()) return;
  constexpr Index kMostHaloSlices = 4096;  // More would not fit a worker's buffers.
  if (problem.axes[kDepth].halo() > kMostHaloSlices) return;
  for (const Axis& axis : problem.axes) {
    if (axis.stride != 1 || axis.up != 1) return;
  }
  for (const kernels::WinogradKernels& kernels : job.table().winograd) {
    if (problem.axes[kHeight].taps != kernels.taps || problem.axes[kWidth].taps != kernels.taps) {
      continue;
    }
    // Small or dilated planes leave tiles half empty, while a direct sum skips their padding.
    const WinogradTiles tiles(problem, kernels);
    const double products = real(tiles.output_tiles(problem.extents())) * real(tiles.points());
    const double direct =
        real(pixels_of(problem.extents())) * kernels.taps * kernels.taps * problem.useful_share();
    if (products <= blocking::winograd::kMostProductShare * direct) add(kernels);
  }
}

}  // namespace cliffless::conv
