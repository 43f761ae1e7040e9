// Resampling is separable. A task takes one tile along one axis after another, in cache.

#include "cpu/resample/plan.h"

#include <cmath>

#include "base/text.h"
#include "cpu/kernels/convert.h"
#include "cpu/resample/tap_table.h"

namespace cliffless {
namespace {

using namespace blocking::resample;
using grid::kAxes;
using grid::kInner;
using grid::Sizes;
using resample::TapTable;

// A box of numbers whose inner axis is dense.
struct View {
  float* data;
  Sizes size;
  Sizes steps;
  NumberType type = NumberType::kFloat32;
};

class Resample final : public TaskOperation<Resample> {
 public:
  Resample(const ResampleProblem& problem, bool is_backward, const Dims& source, const Dims& result,
           const cost::Model& model)
      : table_(model.table()),
        type_(problem.type),
        only_copies_(problem.method == Interpolation::kNearest && !is_backward),
        has_channels_inside_(result[1] == 1 && problem.shape[1] >= kFewestLaneChannels),
        tiles_({}) {
    const int channels = kAxes + 1 - static_cast<int>(problem.shape.size());
    grid::Order order{0, 1, 2, 3, 4};
    if (has_channels_inside_) std::rotate(&order[channels], &order[channels + 1], order.end());
    std::ranges::transform(problem.axes(), axes_.begin() + channels - 1,
                           [&](const auto& axis) { return resample::Axis{axis, is_backward}; });
    axes_ = grid::reordered(axes_, order);
    source_ = grid::reordered(grid::widened(source, 0), order);
    result_ = grid::reordered(grid::widened(result, 0), order);
    stages_source_ = is_short(type_) || (source_[kInner] != 1 && axes_[kInner].sources() > 1);
    stages_result_ = is_short(type_) || (result_[kInner] != 1 && axes_[kInner].results() > 1);
    order_passes();
    cut();
    workers_ = model.useful_workers(real(tasks()) * model.sweep(real(buffer_floats_)) *
                                    real(std::ssize(passes_) + 1));
  }

  std::string describe() const override {
    return text(has_channels_inside_ ? "channels" : "pixels", " in lanes, one axis at a time",
                stages_source_ || stages_result_ ? ", staged, " : ", ", counted(tasks(), "task"));
  }

  Index tasks() const { return tiles_.count(); }

  struct Scratch {
    Scratch(const Resample& self, Arena& arena)
        : buffers{arena.take<float>(self.buffer_floats_), arena.take<float>(self.buffer_floats_)} {
      for (int axis = 0; axis < kAxes; ++axis) {
        const Index results = self.tiles_.size[axis];
        const Index lanes = axis == kInner ? self.table_.lanes : 0;
        tables[axis] = {self.axes_[axis], {results, self.reach(axis, results), lanes}, arena};
      }
    }

    std::array<float*, 2> buffers;
    std::array<TapTable, kAxes> tables;
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    const KernelFloatMode mode(only_copies_ ? Subnormals::kKept : Subnormals::kFlushed);
    const grid::Box box = tile_at(task);
    grid::Box sources;
    for (int axis = 0; axis < kAxes; ++axis) {
      scratch.tables[axis].fill(box[axis]);
      sources[axis] = scratch.tables[axis].sources();
    }
    const auto next_buffer = [&](const Sizes& size) {
      std::swap(scratch.buffers[0], scratch.buffers[1]);
      return View{scratch.buffers[0], size, grid::dense_steps(size)};
    };
    const auto copy = [&](const View& from, const View& to) {
      kernels::convert(table_, from.size, {from.data, from.type, from.steps},
                       {to.data, to.type, to.steps});
      return to;
    };
    const View result{stepped(tensors[1], type_, grid::offset(box, result_)), grid::size_of(box),
                      result_, type_};
    View view{stepped(tensors[0], type_, grid::offset(sources, source_)), grid::size_of(sources),
              source_, type_};
    if (stages_source_) view = copy(view, next_buffer(view.size));
    for (const int axis : passes_) {
      Sizes size = view.size;
      size[axis] = result.size[axis];
      const View to = axis == passes_.back() && !stages_result_ ? result : next_buffer(size);
      blend(axis, scratch.tables[axis], view, to);
      view = to;
    }
    if (view.data != result.data) copy(view, result);
  }

 private:
  // The dense axis costs most, so it is done where the data is smallest.
  void order_passes() {
    const auto grows = [&](int axis) { return axes_[axis].results() > axes_[axis].sources(); };
    for (int axis = 0; axis < kAxes; ++axis) {
      if (!axes_[axis].forward.is_identity() && !grows(axis)) passes_.push_back(axis);
    }
    for (int axis = kInner; axis >= 0; --axis) {
      if (grows(axis)) passes_.push_back(axis);
    }
  }

  // No run of that many results has more sources.
  Index reach(int axis, Index results) const {
    const ResampleAxis& forward = axes_[axis].forward;
    const Index all = axes_[axis].sources();
    if (forward.is_identity()) return results;
    if (results == axes_[axis].results() || forward.step == 0) return all;
    // Positions are rounded to float32, and outputs beyond the last input all read that.
    const double rounding = real(std::max(forward.input, forward.output)) * 0x1p-21;
    const double margin = forward.taps(0).count + 2 + rounding * std::max(1.0f, forward.step);
    const double beyond = std::max(real(forward.output) - real(forward.input) / forward.step, 0.0);
    const double most = axes_[axis].is_backward
                            ? (real(results) + margin) / forward.step + beyond + 2
                            : real(results) * forward.step + margin;
    return static_cast<Index>(std::min(most, real(all)));
  }

  Index footprint() const {
    Index floats = 1;
    for (int axis = 0; axis < kAxes; ++axis) {
      floats *= std::max(tiles_.size[axis], reach(axis, tiles_.size[axis]));
    }
    return floats;
  }

  // Outer axes are cut first, but a resampled one is at first kept long beside its halo.
  void cut() {
    Sizes total;
    std::ranges::transform(axes_, total.begin(), &resample::Axis::results);
    tiles_ = grid::Tiles(total);
    if (grid::volume(total) == 0) return;
    const auto shrink = [&](int axis, Index least, const auto& is_too_large) {
      Index& size = tiles_.size[axis];
      const Index unit = axis == kInner ? kLineFloats : 1;
      while (size >= 2 * std::max(least, unit) && is_too_large()) {
        size = even_piece(total[axis], round_up(ceil_div(size, 2), unit), unit);
      }
    };
    shrink(kInner, 1, [&] {
      return std::max(tiles_.size[kInner], reach(kInner, tiles_.size[kInner])) > kMostColumns;
    });
    for (const bool spares_halos : {true, false}) {
      const Index room = spares_halos ? kTileFloats : kLargestTileFloats;
      for (int axis = 0; axis < kInner; ++axis) {
        const ResampleAxis& forward = axes_[axis].forward;
        const Index halo = forward.taps(0).count * ceil_div(total[axis], axes_[axis].sources());
        shrink(axis, spares_halos && !forward.is_identity() ? kLeastHalos * halo : 1,
               [&] { return footprint() > room; });
      }
    }
    buffer_floats_ = odd_lines(footprint());
  }

  // Where rows are cut, neighbouring tasks take the same columns, and so share their table.
  grid::Box tile_at(Index task) const {
    const Index across = ceil_div(tiles_.total[kInner], tiles_.size[kInner]);
    const Index down = tasks() / across;
    return tiles_.at(task % down * across + task / down);
  }

  void blend(int axis, const TapTable& table, const View& from, const View& to) const {
    Sizes loops = to.size;
    loops[axis] = 1;
    // Takes the axes before `inner` that continue it in both views out of the loops.
    const auto absorb = [&](int inner, Index from_step, Index to_step) {
      Index count = std::exchange(loops[inner], 1);
      for (int outer = inner - 1; outer >= 0; --outer) {
        if (loops[outer] == 1) continue;
        if (from.steps[outer] != count * from_step || to.steps[outer] != count * to_step) break;
        count *= std::exchange(loops[outer], 1);
      }
      return count;
    };
    const Index length = axis == kInner ? 0 : absorb(kInner, 1, 1);
    int repeated = kInner;
    while (repeated > 0 && loops[repeated] == 1) --repeated;
    kernels::BlendRepeats repeats{1, from.steps[repeated], to.steps[repeated]};
    repeats.count = absorb(repeated, repeats.from, repeats.to);
    grid::for_each_offset(loops, from.steps, to.steps, [&](Index source, Index result) {
      if (axis == kInner) {
        table_.resample->columns({from.data + source, to.data + result, repeats, table.starts(),
                                  table.lane_taps(), from.size[axis], to.size[axis]});
      } else {
        table_.resample->rows({from.data + source, to.data + result, repeats, table.starts(),
                               table.taps(), to.size[axis], from.steps[axis], to.steps[axis],
                               length});
      }
    });
  }

  const kernels::Table& table_;
  NumberType type_;
  bool only_copies_;
  bool has_channels_inside_;
  std::array<resample::Axis, kAxes> axes_;  // These and all below are in the order of the loops.
  Sizes source_{};
  Sizes result_{};
  bool stages_source_ = false;
  bool stages_result_ = false;
  std::vector<int> passes_;
  grid::Tiles tiles_;
  Index buffer_floats_ = 0;
};

}  // namespace

std::unique_ptr<Operation> plan_resample(const ResampleProblem& problem, bool is_backward,
                                         const Dims& source, const Dims& result,
                                         const cost::Model& model) {
  problem.validate();
  return std::make_unique<Resample>(problem, is_backward, source, result, model);
}

}  // namespace cliffless
