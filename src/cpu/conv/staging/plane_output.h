#pragma once

#include "cpu/conv/staging/input_stage.h"

namespace cliffless::conv {

// Where a tile computed with pixels in the lanes is written: the tensor itself if its rows are
// dense, else a buffer with a plane per channel and phase.
//
// The pixel dimensions from `outermost` inwards are flattened into one run of lanes, at the pitch
// of the input. Lanes that fall on the input's halo are computed and never copied out.
class PlaneOutput {
 public:
  // One phase along the depth and the height.
  struct RowPhase {
    std::array<Index, kPixelDims> remainder{};
    std::array<Index, kPixelDims> grid{};  // How many of the tile's grid positions it has.
    Index offset = 0;
  };

  explicit PlaneOutput(const Job& job) : problem_(job.problem), model_(job.model) {}

  // False if the input does not allow that much flattening.
  bool lay_out(const InputStage& input, const Tiling& tiling, int outermost);

  bool is_staged() const { return is_staged_; }
  Index floats() const { return is_staged_ ? floats_ : 0; }
  Index step(int dim) const { return layout_[dim]; }  // Per grid position, group or channel.
  Index phase_step() const { return phase_steps_[kWidth]; }

  Extents grid_size(Extents size) const {
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      size[dim] = ceil_div(size[dim], problem_.axes[dim].up);
    }
    return size;
  }

  Index flat_length(const Extents& grid) const {
    Index length = 1;
    for (int dim = outermost_; dim < kPixelDims; ++dim) length += (grid[dim] - 1) * layout_[dim];
    return length;
  }

  Index slices(const Extents& grid) const {
    Index slices = 1;
    for (int dim = 0; dim < outermost_; ++dim) slices *= grid[dim];
    return slices;
  }

  // Calls visit(input offset, output offset) for each flattened run of a tile.
  template <class Visit>
  void for_each_slice(const InputStage& input, const Extents& grid, const Visit& visit) const {
    const auto count = [&](int dim) { return dim < outermost_ ? grid[dim] : 1; };
    for (Index n = 0; n < count(kBatch); ++n) {
      for (Index z = 0; z < count(kDepth); ++z) {
        for (Index y = 0; y < count(kHeight); ++y) {
          visit(n * input.step(kBatch) + z * input.step(kDepth) + y * input.step(kHeight),
                n * layout_[kBatch] + z * layout_[kDepth] + y * layout_[kHeight]);
        }
      }
    }
  }

  template <class Visit>
  void for_each_row_phase(const Extents& size, const Visit& visit) const {
    RowPhase phase;
    const auto over = [&](int dim, const auto& inner) {
      const Index up = problem_.axes[dim].up;
      for (Index remainder = 0; remainder < std::min(up, size[dim]); ++remainder) {
        phase.remainder[dim] = remainder;
        phase.grid[dim] = ceil_div(size[dim] - remainder, up);
        inner();
      }
    };
    over(kDepth, [&] {
      over(kHeight, [&] {
        phase.offset = phase.remainder[kDepth] * phase_steps_[kDepth] +
                       phase.remainder[kHeight] * phase_steps_[kHeight];
        visit(phase);
      });
    });
  }

  void unstage(const Extents& size, const float* buffer, float* target) const;
  double copy_cycles(const Extents& size) const;

 private:
  kernels::StridedCopy phase_copy(const Extents& size, const RowPhase& phase, Index positions,
                                  Index phases) const;

  const Correlation& problem_;
  const cost::Model& model_;
  int outermost_ = kWidth;
  bool is_staged_ = false;
  Layout layout_;
  std::array<Index, kPixelDims> phase_steps_{};
  Index floats_ = 0;
};

}  // namespace cliffless::conv
