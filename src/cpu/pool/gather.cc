// Chooses what fills the lanes, and cuts the result into tiles.

#include <cstdlib>

#include "cpu/cost/blocking.h"
#include "cpu/pool/job.h"
#include "cpu/pool/tile_tables.h"

namespace cliffless::pool {
namespace {

using namespace blocking::pool;

enum class Lanes : std::uint8_t { kPlanes, kColumns, kTaps };

bool fits_gather(Index step, Index count) {
  return real(std::abs(step)) * real(count) <= real(kLongestReach);
}

// How many result columns a tile may have, if its source columns are to be counted in 32 bits.
Index most_columns(const Job& job) {
  const Index step = job.is_forward ? job.axes[2].stride : job.most_taps(2);
  return std::clamp<Index>(kLongestReach / 2 / step, 1, kMostColumns);
}

bool suits_taps(const Job& job) {
  const Axis& axis = job.axes[2];
  const Index lanes = job.kernels->lanes;
  if (!job.is_forward) return axis.is_whole() && job.result.axes[2] == 1;
  if (job.source.axes[2] != 1 || axis.dilation != 1) return false;
  const auto width = [&](Index at) { return axis.window(at).end - axis.window(at).begin; };
  const Index narrowest =
      axis.is_adaptive ? axis.input / axis.output : std::min(width(0), width(axis.output - 1));
  return narrowest >= lanes && (axis.stride > 2 || axis.output < lanes / 2);
}

Lanes choose_lanes(const Job& job) {
  if (job.is_max && !job.is_forward) return Lanes::kPlanes;
  if (suits_taps(job)) return Lanes::kTaps;
  const Axis& axis = job.axes[2];
  const Index sources = std::min(job.source_size(2), kMostColumns * axis.stride + axis.extent());
  if (!fits_gather(job.source.axes[2], sources)) return Lanes::kPlanes;

  const double taps = real(job.most_taps(0)) * real(job.most_taps(1)) * real(job.most_taps(2));
  const auto cost = [&](Index count, bool loads, bool stores) {
    const double vector = taps * (loads ? 1 : kGatherCost) + (stores ? 1 : kScatterCost);
    return vector * real(ceil_div(count, job.kernels->lanes)) / real(count);
  };
  const bool are_near = !job.is_forward || axis.stride <= (axis.is_adaptive ? 1 : 2);
  const double by_columns =
      cost(job.result_size(2), job.source.axes[2] == 1 && are_near, job.result.axes[2] == 1);
  const double by_planes = cost(job.planes, job.source.plane == 1, job.result.plane == 1);
  return by_planes <= by_columns ? Lanes::kPlanes : Lanes::kColumns;
}

kernels::PoolKernels::Kernel kernel_for(const Job& job, Lanes lanes) {
  const kernels::PoolKernels& all = *job.kernels;
  const auto pick = [&](auto planes, auto columns, auto taps) {
    return lanes == Lanes::kPlanes ? planes : lanes == Lanes::kColumns ? columns : taps;
  };
  if (job.is_max) {
    return job.is_forward ? pick(all.max_by_planes, all.max_by_columns, all.max_by_taps)
                          : all.max_grad_by_planes;
  }
  return job.is_forward ? pick(all.average_by_planes, all.average_by_columns, all.average_by_taps)
                        : pick(all.average_grad_by_planes, all.average_grad_by_columns,
                               all.average_grad_by_taps);
}

class Gather final : public Schedule {
 public:
  explicit Gather(const Job& job)
      : job_(job),
        lanes_(choose_lanes(job)),
        kernel_(kernel_for(job, lanes_)),
        rows_(job.result_size(0) * job.result_size(1)) {
    cut();
    const auto reach = [&](Index count, Index step) {
      (step < 0 ? readable_.begin : readable_.end) += (count - 1) * step;
    };
    reach(job.images, job.source.image);
    reach(job.planes, job.source.plane);
    for (int axis = 0; axis < 3; ++axis) reach(job.source_size(axis), job.source.axes[axis]);
  }

  std::string describe() const override {
    if (lanes_ == Lanes::kPlanes) return "lanes hold channels";
    return lanes_ == Lanes::kColumns ? "lanes hold pixels" : "lanes hold a window's taps";
  }

  Index tasks() const override {
    return column_tiles() * row_tiles() * job_.images * plane_blocks_;
  }

  Index worker_bytes() const override {
    Arena counter;
    [[maybe_unused]] const TileTables tables(job_, shape_, counter);
    return counter.bytes();
  }

  void work(const Operands& operands, TaskQueue& queue, Arena arena) const override {
    TileTables tables(job_, shape_, arena);
    kernels::PoolTile tile{.source_steps = {job_.source.plane, job_.source.axes[2]},
                           .result_steps = {job_.result.plane, job_.result.axes[2]},
                           .winner_steps = {job_.winners.plane, job_.winners.axes[2]},
                           .stream = streams(operands.result)};
    // Neighbouring tasks share their tables.
    for (Index task = 0; queue.claim(task);) {
      const Index place = task / plane_blocks_ / job_.images;
      tables.fill(piece(place % row_tiles(), shape_.rows, rows_),
                  piece(place / row_tiles(), shape_.columns, job_.result_size(2)), tile);
      const Index image = task / plane_blocks_ % job_.images;
      const Range planes = plane_block(task % plane_blocks_);
      for (Index plane = planes.begin; plane < planes.end; plane += tile.planes) {
        const auto offset = [&](const Steps& of) { return image * of.image + plane * of.plane; };
        tile.planes = std::min(planes_per_call_, planes.end - plane);
        tile.source = operands.source + offset(job_.source);
        tile.result = operands.result + offset(job_.result);
        tile.winners = operands.winners + offset(job_.winners);
        tile.readable = {readable_.begin - offset(job_.source),
                         readable_.end - offset(job_.source)};
        kernel_(tile);
      }
    }
  }

 private:
  // Splits what lies furthest apart in memory first, until there are tasks enough.
  void cut() {
    const Index lanes = job_.kernels->lanes;
    const Index columns = job_.result_size(2);
    const bool are_planes_inner = job_.source.plane == 1 || job_.result.plane == 1;
    const bool is_by_planes = lanes_ == Lanes::kPlanes;
    shape_.has_windows = job_.is_forward || lanes_ != Lanes::kTaps;
    shape_.has_strips = lanes_ == Lanes::kColumns;
    shape_.rows = even_piece(rows_, kMostSourceRows / (job_.most_taps(0) * job_.most_taps(1)));
    const Index column_unit = is_by_planes || most_columns(job_) < lanes ? 1 : lanes;
    shape_.columns =
        shape_.has_windows ? even_piece(columns, most_columns(job_), column_unit) : columns;
    plane_unit_ = is_by_planes ? (are_planes_inner ? kLineFloats : lanes) : 1;
    planes_per_call_ = is_by_planes && !are_planes_inner ? lanes : job_.planes;
    if (is_by_planes && !fits_gather(job_.source.plane, lanes)) planes_per_call_ = 1;

    const auto shortfall = [&] { return ceil_div(job_.wanted_tasks, tasks()); };
    const auto split_planes = [&] {
      plane_blocks_ = std::clamp<Index>(job_.planes / plane_unit_, 1, shortfall());
    };
    const bool planes_come_last = is_by_planes && are_planes_inner;
    if (!planes_come_last) split_planes();
    shape_.rows = ceil_div(shape_.rows, shortfall());
    shape_.columns = even_piece(columns, ceil_div(shape_.columns, shortfall()), column_unit);
    if (planes_come_last) split_planes();
  }

  // The last block takes the odd planes, so that none has less than a unit.
  Range plane_block(Index block) const {
    const Range units = even_part(block, plane_blocks_, job_.planes / plane_unit_);
    return {units.begin * plane_unit_,
            block == plane_blocks_ - 1 ? job_.planes : units.end * plane_unit_};
  }

  bool streams(const float* result) const {
    const Steps& steps = job_.result;
    const Index offsets = job_.planes | steps.image | steps.axes[0] | steps.axes[1] | steps.axes[2];
    return lanes_ == Lanes::kPlanes && steps.plane == 1 && planes_per_call_ > 1 &&
           offsets % kLineFloats == 0 &&
           reinterpret_cast<std::uintptr_t>(result) % kLineBytes == 0 && job_.outgrows_cache();
  }

  Index row_tiles() const { return ceil_div(rows_, shape_.rows); }
  Index column_tiles() const { return ceil_div(job_.result_size(2), shape_.columns); }

  Job job_;
  Lanes lanes_;
  kernels::PoolKernels::Kernel kernel_;
  Index rows_;
  TileShape shape_;
  Index plane_unit_ = 1;
  Index plane_blocks_ = 1;
  Index planes_per_call_ = 1;
  Range readable_{0, 1};
};

}  // namespace

bool suits_gather(const Job& job) {
  if (!job.is_max || job.is_forward) return true;
  // A gather looks at every window that an input lies in, but a scatter at each window once.
  const Index lanes = job.kernels->lanes;
  const bool is_overlapping = job.most_taps(0) * job.most_taps(1) * job.most_taps(2) > kMostLooks;
  return job.result.plane == 1 && job.winners.plane == 1 && job.planes >= lanes &&
         fits_gather(job.source.plane, lanes) && !is_overlapping;
}

std::unique_ptr<Schedule> gather(const Job& job) { return std::make_unique<Gather>(job); }

}  // namespace cliffless::pool
