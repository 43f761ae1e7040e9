// Max pooling with wide windows. A tile is copied to a buffer, where each pass makes every element
// the maximum of up to four earlier windows. So three passes along an axis serve 64 taps.

#include <cmath>
#include <limits>
#include <vector>

#include "cpu/cost/blocking.h"
#include "cpu/kernels/box_copy.h"
#include "cpu/pool/job.h"

namespace cliffless::pool {
namespace {

using namespace blocking::pool;
using grid::Sizes;
using kernels::FarSide;

// A tile's axes: the image, the three spatial ones, and the planes.
constexpr int kPlanes = 4;
constexpr Index kFanIn = kernels::RunningMax::kMostWindows;

Sizes five_steps(const Steps& of) {
  return {of.image, of.axes[0], of.axes[1], of.axes[2], of.plane};
}

class RunningMax final : public Schedule {
 public:
  explicit RunningMax(const Job& job)
      : job_(job),
        tiles_(
            {job.images, job.axes[0].output, job.axes[1].output, job.axes[2].output, job.planes}) {
    tiles_.size[0] = 1;
    tiles_.size[kPlanes] = job.source.plane == 1 ? even_piece(job.planes, job.kernels->lanes) : 1;
    // Halves the axis that is longest beside its window.
    while (elements() > kRunningElements || tasks() < job.wanted_tasks) {
      const auto windows = [&](int axis) {
        const Axis& along = job.axes[axis - 1];
        return real((tiles_.size[axis] - 1) * along.stride) / real(along.kernel);
      };
      const int axis = std::ranges::max({1, 2, 3}, {}, windows);
      if (windows(axis) < (elements() > kRunningElements ? 2 : 8)) break;
      tiles_.size[axis] = ceil_div(tiles_.size[axis], 2);
    }
  }

  double elements() const {
    double count = 1;
    for (const Index extent : reach(tiles_.size)) count *= real(extent);
    return count;
  }

  // In taps of a plain window, for each output.
  double cost() const {
    double taps = kRunningCopyTaps;
    for (const Axis& axis : job_.axes) taps += 2 * std::ceil(std::log2(real(axis.kernel)));
    return taps * elements() / real(grid::volume(tiles_.size));
  }

  std::string describe() const override { return "running maxima"; }
  Index tasks() const override { return tiles_.count(); }
  Index worker_bytes() const override { return 2 * (padded_elements() * kFloatBytes + kLineBytes); }

  void work(const Operands& operands, TaskQueue& queue, Arena arena) const override {
    const kernels::RunningMax buffers{arena.take<float>(padded_elements()),
                                      arena.take<std::int32_t>(padded_elements())};
    for (Index task = 0; queue.claim(task);) {
      const grid::Box box = tiles_.at(task);
      const Sizes size = reach(grid::size_of(box));
      load(operands, box, buffers);
      for (int axis = 3; axis >= 1; --axis) {
        widen(axis, size, operands.winners.exist() ? buffers : kernels::RunningMax{buffers.values});
      }
      store(operands, box, buffers);
    }
  }

 private:
  Index padded_elements() const { return static_cast<Index>(elements()) + kLineFloats; }

  Sizes reach(Sizes size) const {
    for (int axis = 1; axis <= 3; ++axis) {
      size[axis] = (size[axis] - 1) * job_.axes[axis - 1].stride + job_.axes[axis - 1].kernel;
    }
    return size;
  }

  // Padding is -∞, with the position of the nearest input, which wins where all are -∞.
  void load(const Operands& operands, const grid::Box& box, kernels::RunningMax buffers) const {
    const Sizes size = reach(grid::size_of(box));
    const Sizes steps = grid::dense_steps(size);
    grid::Box window = box;
    grid::Box inputs = box;
    for (int axis = 1; axis <= 3; ++axis) {
      const Index origin = job_.axes[axis - 1].window(box[axis].begin).origin;
      window[axis] = {origin, origin + size[axis]};
      inputs[axis] = window[axis].within({0, job_.axes[axis - 1].input});
    }
    std::fill_n(buffers.values, grid::volume(size) + kLineFloats,
                -std::numeric_limits<float>::infinity());
    kernels::box_copy(FarSide::kSource, grid::size_of(inputs), five_steps(job_.source), steps)
        .run(kernels::table(job_.machine.isa),
             operands.source + grid::offset(inputs, five_steps(job_.source)),
             buffers.values + grid::offset(inputs, steps) - grid::offset(window, steps));
    if (!operands.winners.exist()) return;
    Index filled = size[kPlanes];
    std::fill_n(buffers.positions, filled, 0);
    for (Index axis = 3, pitch = 1; axis >= 1; pitch *= job_.axes[axis - 1].input, --axis) {
      // The first block is everyone's source, so it changes last.
      for (Index i = size[axis] - 1; i >= 0; --i) {
        const Index at =
            std::clamp<Index>(window[axis].begin + i, 0, job_.axes[axis - 1].input - 1);
        const auto shift = static_cast<std::int32_t>(at * pitch);
        std::transform(buffers.positions, buffers.positions + filled,
                       buffers.positions + i * filled,
                       [shift](std::int32_t position) { return position + shift; });
      }
      filled *= size[axis];
    }
  }

  // Windows that run over the end of a row give values that no output uses.
  void widen(int axis, const Sizes& size, kernels::RunningMax args) const {
    const Index step = grid::dense_steps(size)[axis];
    const Index kernel = job_.axes[axis - 1].kernel;
    for (Index width = 1; width < kernel;) {
      const Index wider = std::min(kernel, kFanIn * width);
      args.windows = static_cast<int>(ceil_div(wider, width));
      for (int i = 0; i < args.windows; ++i) {
        args.offsets[i] = std::min(i * width, wider - width) * step;
      }
      args.count = grid::volume(size) - (wider - 1) * step;
      job_.kernels->running_max(args);
      width = wider;
    }
  }

  void store(const Operands& operands, const grid::Box& box, kernels::RunningMax buffers) const {
    Sizes size = grid::size_of(box);
    Sizes steps = grid::dense_steps(reach(size));
    for (int axis = 1; axis <= 3; ++axis) steps[axis] *= job_.axes[axis - 1].stride;
    kernels::box_copy(FarSide::kTarget, size, steps, five_steps(job_.result))
        .run(kernels::table(job_.machine.isa), buffers.values,
             operands.result + grid::offset(box, five_steps(job_.result)));
    const Sizes winner_steps = five_steps(job_.winners);
    const int along = size[kPlanes] > 1 ? kPlanes : 3;
    const Index count = std::exchange(size[along], 1);
    const auto write = [&]<class Winner>(Winner* winners) {
      if (winners == nullptr) return;
      const Index from_step = steps[along];
      const Index to_step = winner_steps[along];
      grid::for_each_offset(size, steps, winner_steps, [&](Index from, Index to) {
        for (Index i = 0; i < count; ++i) {
          winners[to + i * to_step] = static_cast<Winner>(buffers.positions[from + i * from_step]);
        }
      });
    };
    const kernels::Winners winners = operands.winners + grid::offset(box, winner_steps);
    write(winners.full);
    write(winners.low);
  }

  Job job_;
  grid::Tiles tiles_;
};

}  // namespace

std::unique_ptr<Schedule> running_max(const Job& job) {
  if (!job.is_max || !job.is_forward) return nullptr;
  double positions = 1;
  double taps = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (job.axes[axis].is_adaptive || job.axes[axis].dilation != 1) return nullptr;
    positions *= real(job.axes[axis].input);
    taps *= real(job.most_taps(axis));
  }
  auto schedule = std::make_unique<RunningMax>(job);
  // A worker's two buffers then stay within 14 MB.
  constexpr double kMostElements = 1.75e6;
  const bool fits = positions <= real(kLongestReach) && schedule->elements() <= kMostElements;
  return fits && schedule->cost() < taps ? std::move(schedule) : nullptr;
}

}  // namespace cliffless::pool
