#include "cpu/conv/grad/split_k.h"

namespace cliffless::conv {
namespace {

using namespace blocking::split_k;

constexpr Index kWantedTasks = 2 * kServerCores;
// Adding more tiles than this one after another would cost accuracy.
constexpr Index kMostTilesPerSplit = 1024;
// This bounds the workspace. Beyond it, error grows as the root of the pixels: 1e-5 at about 1e11.
constexpr Index kMostSplits = 256;

// Writing a float of a partial sum to an outer cache, and adding it later.
double partial_cycles(const Job& job) { return job.model.rates().memory + job.model.rates().l3; }

}  // namespace

Index SplitK::wanted(const Job& job, const Tiling& tiling, Costs costs) {
  const Index weight_tiles = tiling.count_over(kWeightSet);
  const double each = costs.per_split + partial_cycles(job) * real(job.problem.weights()) +
                      job.model.rates().task * real(weight_tiles);
  Index splits = 1;
  while (splits * weight_tiles < kWantedTasks &&
         real(2 * splits) * each <= costs.work * (splits == 1 && weight_tiles <= kFewWeightTiles
                                                      ? kSecondSplitShare
                                                      : kSplitShare)) {
    splits *= 2;
  }
  // A large server must have work too, even if that costs a small machine a little more.
  Tiling finest = tiling;
  finest.size = tiling.finest_units();
  const Index most_tiles = std::min(finest.count_over(kWeightSet), kWantedTasks * kServerCores);
  while (!fills_a_server(splits * most_tiles) &&
         real(2 * splits * most_tiles) * job.model.worth_a_worker() <= costs.work) {
    splits *= 2;
  }
  return std::max(splits, job.least_splits);
}

SplitK::SplitK(const Tiling& tiling, Index wanted, const Buffer& partial)
    : tiles_(tiling.count_over(kPixelSet)),
      partial_(partial),
      partial_step_(odd_lines(partial.floats)) {
  count_ = std::max(std::min(wanted, tiles_),
                    std::min(ceil_div(tiles_, kMostTilesPerSplit), kMostSplits));
}

double SplitK::cycles(const Job& job, const Extents& size, const Layout& tile) const {
  const double weights = real(job.problem.weights());
  const double tiles = weights / real(size[kGroup] * size[kOut] * size[kIn] * job.problem.taps());
  const double writing = job.model.overlapped(
      tiles *
          job.model.copy(tile_copy(kernels::FarSide::kTarget, kWeightTensorSet,
                                   weight_extents(job.problem, size), tile, job.problem.weight)),
      job.memory_cycles(weights));
  return writing + real(count_) * (tiles * job.model.rates().task +
                                   (count_ > 1 ? partial_cycles(job) * weights : 0));
}

void SplitK::write(const Job& job, Targets targets, Index split, const Box& box,
                   WeightView<const float> tile) const {
  const Layout& layout = count_ > 1 ? partial_.layout : job.problem.weight;
  float* const to = count_ > 1 ? targets.partials + split * partial_step_ : targets.result;
  tile_copy(kernels::FarSide::kTarget, kWeightTensorSet, weight_extents(job.problem, size_of(box)),
            tile.layout, layout)
      .run(job.table(), tile.data, to + weight_offset(layout, box));
}

double SplitK::adding_cycles(const Job& job) const {
  return partial_cycles(job) / 2 * real(partial_floats());
}

TaskGraph SplitK::finishing(const Job& job, int workers) const {
  if (count_ == 1) return {};
  const double adding = adding_cycles(job);
  return {
      Fork::even(job.workers_for(workers, adding), ceil_div(partial_.floats, kSumColumns), adding),
      weight_copy_fork(job, workers, partial_.layout, job.problem.weight)};
}

void SplitK::finish(const Job& job, Targets targets, const Team& team) const {
  if (count_ == 1) return;
  const Team adders = job.team_for(team, adding_cycles(job));
  adders.for_each(ceil_div(partial_.floats, kSumColumns), [&](Index task) {
    const Range columns = piece(task, kSumColumns, partial_.floats);
    float* const sums = targets.partials + columns.begin;
    job.table().sum_rows({.in = sums,
                          .step = partial_step_,
                          .rows = count_,
                          .columns = columns.size(),
                          .out = sums});
  });
  copy_weights(job, team, {targets.partials, partial_.layout},
               {targets.result, job.problem.weight});
}

}  // namespace cliffless::conv
