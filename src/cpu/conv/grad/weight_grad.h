#pragma once

#include <atomic>

#include "cpu/conv/driver.h"
#include "cpu/conv/grad/split_k.h"

namespace cliffless::conv {

// What all schedules of a weight gradient share. A task sums one split of pixels for one tile of
// weights. `Derived` supplies a Scratch and
//   channels_of(box)               the channels that a tile of tiling_ stands for
//   begin(box, scratch)            starts the sums of a tile of weights
//   add(operands, box, scratch)    adds one tile of pixels to them
//   end(box, scratch)              returns them as Sums
// A Scratch with a Box named `next` is told which tile follows in its split, or else the same
// again.
template <class Derived>
class WeightGrad : public Schedule {
 public:
  using Schedule::Schedule;

  // Only tiles of weights are cut further: that changes no sum.
  void share(int workers) override { share_tiles(kWeightSet, workers, splits_.count()); }

  Index tasks() const final { return tiling_.count_over(kWeightSet) * splits_.count(); }
  Index shared_bytes() const override {
    return splits_.partial_floats() * kFloatBytes + 2 * kLineBytes;
  }
  Index worker_bytes() const override { return bytes_of<typename Derived::Scratch>(self()); }

  TaskGraph task_graph(int workers) const final {
    Fork sums{workers};
    for (Index split = 0; split < splits_.count(); ++split) {
      Box box = box_of(tiling_.total);
      double pixels = 0;
      for (Index tile = splits_.tiles(split).begin; tile < splits_.tiles(split).end; ++tile) {
        tiling_.place(tile, kPixelSet, box);
        pixels += real(pixels_of(size_of(box)));
      }
      for (Index tile = 0; tile < tiling_.count_over(kWeightSet); ++tile) {
        tiling_.place(tile, kWeightSet, box);
        sums.tasks.push_back(pixels * weight_floats(problem(), size_of(self().channels_of(box))));
      }
    }
    TaskGraph graph = splits_.finishing(job_, workers);
    const Fork before = self().preparing(workers);
    sums.scale_to(estimate() - before.cycles() - (graph.empty() ? 0 : graph[0].cycles()));
    graph.insert(graph.begin(), {before, sums});
    return graph;
  }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    const SplitK::Targets targets{take_partials(arena), operands.result};
    const Index weight_tiles = tiling_.count_over(kWeightSet);
    std::atomic<bool> is_finite{true};
    for_each_task(self(), tasks(), team, arena, [&](Task task, auto& scratch) {
      if (!is_finite.load(std::memory_order_relaxed)) return;
      Box box;
      tiling_.place(task.index % weight_tiles, kWeightSet, box);
      box = self().channels_of(box);
      self().begin(box, scratch);
      const Index split = task.index / weight_tiles;
      const Range tiles = splits_.tiles(split);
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
      if (sums.view.data != nullptr) splits_.write(job_, targets, split, box, sums.view);
    });
    if (is_finite) splits_.finish(job_, targets, team);
    return is_finite;
  }

  static Box channels_of(const Box& box) { return box; }
  static Fork preparing(int /*workers*/) { return {}; }

 protected:
  struct Sums {
    WeightView<const float> view;  // Without data if they were made in the result itself.
    bool is_finite = true;         // Checked only by a schedule that needs_fallback().
  };

  float* take_partials(Arena& arena) const { return arena.take<float>(splits_.partial_floats()); }

  // Fixes the splits, first cutting tiles of pixels down to `fewest_pixels` if there are too few.
  void choose_splits(SplitK::Costs costs, Index fewest_pixels, const Buffer& partial) {
    const Index wanted = SplitK::wanted(job_, tiling_, costs);
    shrink(kPixelSet, [&](const Extents& size) {
      const Index tiles = tiling_.count_over(kPixelSet);
      return tiles % wanted == 0 || tiles >= blocking::split_k::kEvenTiles * wanted ||
             pixels_of(size) < 2 * fewest_pixels;
    });
    splits_ = SplitK(tiling_, wanted, partial);
  }

  std::string describe_splits() const {
    return splits_.count() == 1 ? "" : ", " + std::to_string(splits_.count()) + " partial sums";
  }

  // How many tiles of `size` the job amounts to.
  double tiles_of(const Extents& size) const {
    double tiles = 1;
    for (int dim = 0; dim < kDims; ++dim) tiles *= real(tiling_.total[dim]) / real(size[dim]);
    return tiles;
  }

  // A first guess at the cycles of a direct sum, before its tiles are settled.
  double rough_cycles() const {
    return model().arithmetic(problem().out_floats() *
                              real(problem().in_channels * problem().taps())) +
           problem().in_floats() * rates().load;
  }

  SplitK splits_;

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace cliffless::conv
