#pragma once

#include <atomic>

#include "cpu/conv/grad/split_k.h"

namespace cliffless::conv {

inline constexpr double kAliasedSlowdown = 1.2;  // Measured, for an input in place.
// Far-apart pixels are read a line at a time, which adds this share to the time for memory.
inline constexpr double kStridedShare = 0.33;

// What all schedules of a weight gradient share. A task sums one slab of pixels for one tile of
// weights. `Derived` supplies a Scratch and
//   waste(size)                    floats moved per product, which steers how tiles are cut
//   lay_out()                      lays its buffers out for tiling_.size
//   channels_of(box)               the channels that a tile of tiling_ stands for
//   begin(box, scratch)            starts the sums of a tile of weights
//   add(operands, box, scratch)    adds one tile of pixels to them
//   end(box, scratch)              returns them as Sums
// A Scratch with a Box named `next` is told which tile follows in its slab, or else the same again.
template <class Derived>
class WeightGrad : public Schedule {
 public:
  explicit WeightGrad(const Job& job) : Schedule(job), tiling_(job.problem.extents()) {}

  // Only tiles of weights are cut further: that changes no sum.
  void share(int workers) override {
    tiling_.share(kWeightSet, workers, slabs_.count(),
                  [&](const Extents& size) { return self().waste(size); });
    static_cast<Derived&>(*this).lay_out();
  }

  Index tasks() const final { return tiling_.count_over(kWeightSet) * slabs_.count(); }
  Index shared_bytes() const override {
    return slabs_.partial_floats() * kFloatBytes + 2 * kLineBytes;
  }
  Index worker_bytes() const override { return bytes_of<typename Derived::Scratch>(self()); }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    const Slabs::Targets targets{take_partials(arena), operands.result};
    const Index bytes = worker_bytes();
    const Index weight_tiles = tiling_.count_over(kWeightSet);
    std::atomic<bool> is_finite{true};
    team.share(tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      typename Derived::Scratch scratch(self(), own);
      for (Index task = 0; is_finite.load(std::memory_order_relaxed) && queue.claim(task);) {
        Box box;
        tiling_.place(task % weight_tiles, kWeightSet, box);
        box = self().channels_of(box);
        self().begin(box, scratch);
        const Index slab = task / weight_tiles;
        const Range tiles = slabs_.tiles(slab);
        for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
          tiling_.place(tile, kPixelSet, box);
          if constexpr (requires { scratch.next; }) {
            scratch.next = box;
            if (tile + 1 < tiles.end) tiling_.place(tile + 1, kPixelSet, scratch.next);
          }
          self().add(operands, box, scratch);
        }
        const Sums sums = self().end(box, scratch);
        if (!sums.is_finite) is_finite.store(false, std::memory_order_relaxed);
        if (sums.view.data != nullptr) slabs_.write(job_, targets, slab, box, sums.view);
      }
    });
    if (is_finite) slabs_.finish(job_, targets, team);
    return is_finite;
  }

  static Box channels_of(const Box& box) { return box; }

 protected:
  struct Sums {
    WeightView<const float> view;  // Without data if they were made in the result itself.
    bool is_finite = true;         // Checked only by a schedule that needs_fallback().
  };

  float* take_partials(Arena& arena) const { return arena.take<float>(slabs_.partial_floats()); }

  // Fixes the slabs, first cutting tiles of pixels down to `fewest_pixels` if there are too few.
  void choose_slabs(Slabs::Costs costs, Index fewest_pixels, const Buffer& partial) {
    const Index wanted = Slabs::wanted(job_, tiling_, costs);
    tiling_.shrink(
        kPixelSet,
        [&](const Extents& size) {
          return tiling_.count_over(kPixelSet) >= wanted || pixels_of(size) < 2 * fewest_pixels;
        },
        [&](const Extents& size) { return self().waste(size); });
    slabs_ = Slabs(tiling_, wanted, partial);
  }

  std::string describe_slabs() const {
    return slabs_.count() == 1 ? "" : ", " + std::to_string(slabs_.count()) + " partial sums";
  }

  // How many tiles of `size` the job amounts to.
  double tiles_of(const Extents& size) const {
    double tiles = 1;
    for (int dim = 0; dim < kDims; ++dim) tiles *= real(tiling_.total[dim]) / real(size[dim]);
    return tiles;
  }

  kernels::StridedCopy stage_grad(const Extents& size) const {
    return tile_copy(kernels::FarSide::kSource, kOutputSet, size, problem().out, grad_.layout);
  }

  Tiling tiling_;
  Slabs slabs_;
  Buffer grad_;  // A tile of the output's gradient, for schedules that may stage it.

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace cliffless::conv
