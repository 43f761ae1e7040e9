#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "cpu/conv/correlation.h"
#include "cpu/cost/blocking.h"

namespace cliffless::conv {

using blocking::tiles::kRowFloats;
using blocking::tiles::kTaskFloats;

// A set of dimensions, as bits.
using DimSet = unsigned;
inline constexpr DimSet kPixelSet = 0b0001111;
inline constexpr DimSet kWeightSet = 0b1110000;
inline constexpr DimSet kOutputSet = 0b0111111;

// Plans do not depend on the number of threads, so each must be divisible among this many.
inline constexpr Index kServerCores = 64;

constexpr bool fills_a_server(Index tasks) {
  return 4 * tasks >= 3 * round_up(tasks, kServerCores);
}

// A box cut into equal tiles. `waste` below scores a tile size: lower is better.
struct Tiling {
  explicit Tiling(const Extents& extents) : total(extents), size(extents) { unit.fill(1); }

  Index count(int dim) const { return ceil_div(total[dim], size[dim]); }
  Index count_over(DimSet dims) const;

  // Sets `dims` of `box` to those of the index-th tile over them.
  void place(Index index, DimSet dims, Box& box) const;

  // Halves the one of `dims` that wastes least. False if none can be halved.
  template <class Waste>
  bool halve(DimSet dims, const Waste& waste) {
    Extents best = size;
    double least = std::numeric_limits<double>::infinity();
    for (int dim = 0; dim < kDims; ++dim) {
      if ((dims >> dim & 1) == 0 || size[dim] <= unit[dim]) continue;
      Extents halved = size;
      halved[dim] = even_piece(total[dim], round_up(ceil_div(size[dim], 2), unit[dim]), unit[dim]);
      if (const double score = waste(halved); score < least * blocking::tiles::kNearTie) {
        least = score;
        best = halved;
      }
    }
    return std::exchange(size, best) != best;
  }

  // Halves until fits(size), or nothing is left to halve.
  template <class Fits, class Waste>
  void shrink(DimSet dims, const Fits& fits, const Waste& waste) {
    while (!fits(size) && halve(dims, waste)) {
    }
  }

  // Cuts `dims` further, to the size at which `workers` finish soonest with `repeats` tasks for
  // each tile. Smaller tiles leave less idle time, and waste more.
  template <class Waste>
  void share(DimSet dims, int workers, Index repeats, const Waste& waste) {
    if (workers == 1) return;
    const double first_waste = waste(size);
    share(dims, workers, repeats, waste, [&](const Extents& trial) {
      return 1 + waste_weight * std::log2(std::max(waste(trial) / first_waste, 1.0));
    });
  }

  // `work` is in proportion to what all tiles of a size take together.
  template <class Waste, class Work>
  void share(DimSet dims, int workers, Index repeats, const Waste& waste, const Work& work) {
    Extents best = size;
    double least = imbalance(dims, workers, repeats, size) * work(size);
    const auto try_size = [&](const Extents& trial) {
      if (const double time = imbalance(dims, workers, repeats, trial) * work(trial);
          time < least) {
        least = time;
        best = trial;
      }
      return waste(trial);
    };
    for (int attempt = 0; attempt < 2; ++attempt, unit = finest_units()) {
      while (imbalance(dims, workers, repeats, size) > blocking::tiles::kBalanced &&
             halve(dims, try_size)) {
      }
    }
    size = best;
  }

  Extents finest_units() const {
    Extents finest = unit;
    for (int dim = 0; dim < kDims; ++dim)
      finest[dim] = fine_unit[dim] > 0 ? fine_unit[dim] : unit[dim];
    return finest;
  }

  Extents total;
  Extents size;
  Extents unit{};             // Sizes are multiples of these, or the total.
  Extents fine_unit{};        // Where set, what `unit` falls to rather than leave workers idle.
  bool groups_inner = false;  // Neighbouring tiles differ in group rather than in place.
  double waste_weight = blocking::tiles::kWasteWeight;

 private:
  // The time until the last worker finishes, relative to all finishing together.
  double imbalance(DimSet dims, int workers, Index repeats, const Extents& tile) const;
};

// How a tile falls apart in a tensor's memory. Each piece restarts the hardware's prefetcher.
class Contiguity {
 public:
  // `dims` are those the tensor has, and `total` the extents that tiles are cut from.
  Contiguity(const Layout& layout, DimSet dims, const Extents& total);

  // What moving a tile costs, relative to moving as many floats in one piece.
  double slowdown(const Extents& size) const;

 private:
  std::array<int, kDims> order_{};  // By stride.
  int rank_ = 0;
  Extents total_;
  double innermost_step_ = 1;
};

inline constexpr DimSet kInTensorSet = kPixelSet | 1U << kGroup | 1U << kIn;

}  // namespace cliffless::conv
