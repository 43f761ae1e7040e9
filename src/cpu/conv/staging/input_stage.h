#pragma once

#include <cstdint>

#include "cpu/conv/schedule.h"
#include "cpu/conv/staging/tile_copy.h"

namespace cliffless::conv {

// How an input tile lies in front of the kernels.
enum class Arrangement : std::uint8_t {
  kInPlace,
  kChannelsLast,  // Copied, with the channels of a group innermost.
  kGroupsLast,    // Copied, with the groups innermost.
  kPlanes,        // Copied, a plane per channel, in which neighbouring outputs read neighbours.
};

struct StageOptions {
  Arrangement arrangement = Arrangement::kInPlace;
  bool zero_padding = false;  // Otherwise the kernels must not read the padding.
  bool unfold_width = false;  // Each tap along the width gets a plane of its own, without a halo.
  bool may_unfold = true;
};

// Brings the input that a tile of outputs needs into the form that its kernel wants.
//
// Along each axis the taps fall into classes, tap modulo `classes`, and each class has its own
// copy. One class keeps the input as it is. As many as the stride de-interleave it. As many as the
// taps leave out the gaps of a large dilation.
class InputStage {
 public:
  // One worker's buffer, which remembers where it holds zeros.
  struct Memory {
    float* data = nullptr;
    std::array<Range, kPixelDims> outputs{};  // Of the latest tile.
    bool is_zeroed = false;
  };

  InputStage(const Job& job, StageOptions options);

  bool is_copied() const { return options_.arrangement != Arrangement::kInPlace; }
  bool is_padded() const { return options_.zero_padding; }

  // The inputs that a tile of `size` outputs reads, whether copied or not.
  double floats_for(const Extents& size) const;
  // The same, weighted by how scattered they are in the tensor.
  double traffic_for(const Extents& size) const {
    return floats_for(size) * contiguity_.slowdown(size);
  }

  // Chooses the classes that suit tiles of about this size. It may change the order of a sum.
  void choose_classes(const Extents& size);
  bool is_unfolded(int dim) const { return spreads_[dim].is_unfolded; }

  // Lays the buffer out for tiles of up to this size. What follows needs that.
  void lay_out(const Extents& size);

  Index floats() const { return is_copied() ? floats_ : 0; }
  double copy_cycles() const;
  // Of that many tiles.
  cost::Traffic traffic(const Extents& size, double tiles) const {
    const double memory = job_.memory_cycles(tiles * traffic_for(size));
    const double pieces = (traffic_for(size) - floats_for(size)) / blocking::tiles::kPieceFloats;
    const double waits = is_copied() && memory > 0 ? pieces * job_.model.rates().staged_piece : 0;
    return {memory, tiles * (copy_cycles() + waits)};
  }

  // From one grid position, group or channel to the next.
  Index step(int dim) const { return buffer_[dim] * (dim < kPixelDims ? spreads_[dim].step : 1); }

  Index tap_offset(int dim, Index tap) const {
    const Spread& spread = spreads_[dim];
    const Axis& axis = problem_.axes[dim];
    if (spread.classes == 1 && spread.step == axis.stride) {
      return (axis.origin(tap) - axis.origin(0)) * buffer_[dim];
    }
    return tap % spread.classes * spread.class_step +
           tap / spread.classes * axis.tap_shift * buffer_[dim];
  }

  // Returns where tap 0 reads for the first grid position, group and channel of `box`.
  const float* load(const float* in, const Box& box, Memory& memory) const;

  // Has the inputs that load() will read for `box` fetched.
  void prefetch(kernels::Prefetcher& prefetcher, const float* in, const Box& box) const;

  std::string describe() const;

 private:
  struct Spread {
    Index classes = 1;
    Index step = 1;  // Copied positions from one grid position to the next.
    Index halo = 0;
    bool is_unfolded = false;
    Index class_step = 0;
  };

  // Consecutive classes whose copied positions `filled` are all inside the input.
  struct Part {
    Range classes;
    Range filled;
    Index source = 0;  // The input position of the first class's first filled position.
  };

  Spread spread_for(int dim, Index size) const;
  Index extent(int dim, const Spread& spread, Index size) const;
  Part part_at(int dim, Range grid, Index first_class) const;
  kernels::StridedCopy part_copy(const std::array<Part, kPixelDims>& parts,
                                 const Extents& size) const;
  template <class Visit>
  void for_each_part(const Box& box, const Visit& visit) const;
  void zero_positions(int dim, Range positions, float* data) const;
  void zero_padding(const Box& box, Memory& memory) const;

  const Job& job_;
  const Correlation& problem_;
  StageOptions options_;
  Contiguity contiguity_;
  std::array<Spread, kPixelDims> spreads_;
  bool has_classes_ = false;
  Extents size_{};
  Layout buffer_;
  Index floats_ = 0;
};

}  // namespace cliffless::conv
