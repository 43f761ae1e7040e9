// A weight gradient with output channels, or groups, in the lanes. Rows of the product are taps and
// input channels, and the sum runs over pixels. In place it can do any job.

#include <cmath>
#include <cstring>

#include "base/text.h"
#include "cpu/conv/direct/lane_axes.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/conv/grad/weight_grad.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::channel_lanes_grad;

bool stages_grad(const Correlation& problem, Dim column) {
  return (problem.out[column] != 1 && problem.extents()[column] > 1) ||
         (is_aliased(problem.out[kWidth]) &&
          problem.in_channels * problem.taps() >= kRowsWorthACopy);
}

class ChannelLanesGrad final : public WeightGrad<ChannelLanesGrad> {
 public:
  // ---- Tiles

  ChannelLanesGrad(const Job& job, LaneAxes axes, StageOptions options)
      : WeightGrad(job),
        axes_(axes),
        input_(job_, options),
        grad_(job_, stages_grad(job.problem, axes.column)),
        by_tap_(!input_.is_padded() && problem().is_padded() &&
                problem().in_channels >= kRowsOfOneTap) {
    const Index columns = tiling_.total[axes.column];
    const Index rows = problem().in_channels * problem().taps();
    vectors_ = model().best_vectors(
        {.rows = rows, .columns = columns, .depth = 128, .lanewise = axes.lanewise},
        kernels::kMaxLanewiseVectors);
    tiling_.unit[axes.column] = vectors_ * job.lanes();
    tiling_.unit[kIn] = kLineFloats;
    tiling_.fine_unit[axes.column] = job.lanes();
    tiling_.fine_unit[kIn] = ceil_div(kernels::kMaxContractRows, problem().taps());
    tiling_.groups_inner = true;
    shrink(kPixelSet | kWeightSet,
           [&](const Extents& size) { return footprint(size) <= kTileShare * job.l2_floats(); });
    choose_splits({.work = rough_cycles()}, kFewestPixels, sums_buffer(tiling_.total));
    input_.choose_classes(tiling_.size);
    // A narrow gradient streams from L2 in order, and the input then passes only once.
    const auto l1_lines = static_cast<Index>(job.l1_floats()) / kLineFloats;
    const Index grad_lines = ceil_div(tiling_.size[kGroup] * tiling_.size[kOut], kLineFloats);
    rows_first_ = !axes.lanewise && grad_lines <= kNarrowGradLines;
    const Index most = rows_first_ ? 3 * l1_lines / std::max<Index>(grad_lines, 4) : l1_lines / 2;
    sum_size_ = tiling_.size;
    for (Index dim = kWidth, pixels = 1; dim >= kBatch; pixels *= sum_size_[dim--]) {
      sum_size_[dim] = even_piece(tiling_.size[dim], job.most_terms(most) / pixels);
    }
  }

  bool fits() const override {
    return !input_.is_copied() || input_.floats_for(tiling_.size) <= kMaxStagedFloats / 2;
  }

  std::string describe() const override {
    return text("direct, ", axes_.describe(), ", ", input_.describe(),
                grad_.is_copied() ? ", gradient staged" : "", describe_splits());
  }

  // Floats moved per product of a gradient and an input channel.
  double waste(const Extents& size) const override {
    return (input_.traffic_for(size) + grad_.traffic_for(size) + weight_floats(problem(), size) +
            kTaskFloats) /
           (output_floats(size) * real(size[kIn])) *
           (1 + (axes_.lanewise ? kRowPixels / real(size[kWidth]) : 0));
  }

  void lay_out() override {
    input_.lay_out(tiling_.size);
    grad_.lay_out(channels_last_buffer(tiling_.size, axes_.column, axes_.outer));
    sums_ = sums_buffer(tiling_.size, true);
  }

  double footprint(const Extents& size) const {
    return input_.floats_for(size) + output_floats(size) + weight_floats(problem(), size);
  }

  Buffer sums_buffer(const Extents& size, bool is_spread = false) const {
    const Extents extents = weight_extents(problem(), size);
    Buffer buffer;
    buffer.add(extents, {axes_.column});
    if (is_spread) buffer.spread();
    // In the order of the weights, taps and channels are one long axis to the final copy.
    if (has_taps_inside(problem()))
      return buffer.add(extents, {kWidth, kHeight, kDepth, kIn, axes_.outer});
    buffer.add(extents, {kIn});
    if (is_spread) buffer.spread();
    return buffer.add(extents, {kWidth, kHeight, kDepth, axes_.outer});
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double tiles = tiles_of(size);
    const double useful = input_.is_padded() ? 1 : problem().useful_share();
    const double blocks = by_tap_
                              ? real(problem().taps())
                              : Segments::typical_blocks(problem(), sum_size_, input_.is_padded());
    const double depth = real(pixels_of(sum_size_)) * useful / (by_tap_ ? 1 : blocks);
    const cost::ProductShape shape{.rows = size[kIn] * (by_tap_ ? 1 : problem().taps()),
                                   .columns = size[axes_.column],
                                   .depth = depth,
                                   .runs = std::max(depth / real(sum_size_[kWidth]), 1.0),
                                   .lanewise = axes_.lanewise};
    double compute = tiles * real(pixels_of(size)) / real(pixels_of(sum_size_)) * blocks *
                     (rates().block + real(shape.rows) +
                      real(size[axes_.outer]) * model().contract(shape, vectors_));
    // A long stride aliases narrow pixels too, and a copy keeps it.
    if ((!input_.is_copied() && is_aliased(problem().in[kWidth])) ||
        (problem().axes[kWidth].stride > 1 && input_.step(kWidth) % kAliasedStrideFloats == 0)) {
      compute *= rates().aliased_pixels;
    }
    const cost::Traffic input = input_.traffic(size, tiles);
    double waiting = 0;
    if (!input_.is_copied() && input_.step(kWidth) > kLineFloats) {
      const bool is_far = !axes_.lanewise && input_.step(kWidth) >= kFarPixelFloats;
      waiting = input.memory_cycles * (is_far ? rates().memory_far : rates().memory_strided);
    }
    const double clearing = real(splits_.count() * problem().weights()) / real(job_.lanes());
    return model().with_traffic(compute, {input, {waiting}, grad_.loads(size, tiles)}) +
           clearing * rates().store + splits_.cycles(job_, size, sums_.layout);
  }

  // ---- Run

  struct Scratch {
    Scratch(const ChannelLanesGrad& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          grad(arena.take<float>(self.grad_.floats())),
          sums(arena.take<float>(self.sums_.floats)),
          a_rows(arena.take<Index>(self.tiling_.size[kIn] * self.problem().taps())),
          c_rows(arena.take<Index>(self.tiling_.size[kIn] * self.problem().taps())),
          runs(arena.take<kernels::Run>(pixels_of(self.sum_size_))),
          segments(self.sum_size_, arena) {}

    InputStage::Memory input;
    float* grad;
    float* sums;
    Index* a_rows;
    Index* c_rows;
    kernels::Run* runs;
    Segments segments;
  };

  // The pixels of one sum, and where the first of them is.
  struct Sum {
    Box box;
    const float* in;
    const float* grad;
  };

  void begin(const Box& /*box*/, Scratch& scratch) const {
    std::memset(scratch.sums, 0, static_cast<std::size_t>(sums_.floats * kFloatBytes));
  }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const float* const in = input_.load(operands.in, box, scratch.input);
    const float* const grad = grad_.load(operands.other, box, scratch.grad);
    Tiling sums(size_of(box));
    for (int dim = 0; dim < kPixelDims; ++dim) {
      sums.size[dim] = std::min(sum_size_[dim], sums.total[dim]);
    }
    for (Index index = 0; index < sums.count_over(kPixelSet); ++index) {
      Box local;
      sums.place(index, kPixelSet, local);
      Sum sum{.box = box, .in = in, .grad = grad};
      for (int dim = 0; dim < kPixelDims; ++dim) {
        sum.box[dim] = {box[dim].begin + local[dim].begin, box[dim].begin + local[dim].end};
        sum.in += local[dim].begin * input_.step(dim);
        sum.grad += local[dim].begin * grad_.step(dim);
      }
      if (by_tap_) {
        add_by_tap(sum, scratch);
      } else {
        scratch.segments.find(problem(), sum.box, input_.is_padded());
        scratch.segments.for_each_block(
            [&](const Block& block) { add_block(sum, block, scratch); });
      }
    }
  }

  Sums end(const Box& /*box*/, Scratch& scratch) const { return {{scratch.sums, sums_.layout}}; }

  // Each tap sums over all the pixels at which it reads the input.
  void add_by_tap(const Sum& sum, Scratch& scratch) const {
    Block block;
    block[kBatch] = {.count = sum.box[kBatch].size(), .taps = {0, 1}};
    const auto over = [&](int dim, const auto& inner) {
      const Axis& axis = problem().axes[dim];
      for (Index tap = 0; tap < axis.taps; ++tap) {
        const Range pixels = sum.box[dim].within(inside(axis.origin(tap), axis.stride, axis.in));
        const Index first = pixels.begin - sum.box[dim].begin;
        block[dim] = {first, first, pixels.size(), {tap, 1}};
        if (!pixels.empty()) inner();
      }
    };
    over(kDepth,
         [&] { over(kHeight, [&] { over(kWidth, [&] { add_block(sum, block, scratch); }); }); });
  }

  // Lists a row for each input channel of each tap of the block.
  Index list_rows(const Block& block, Index channels, Scratch& scratch) const {
    scratch.a_rows[0] = scratch.c_rows[0] = 0;
    repeat_offsets(scratch.a_rows, 1, channels, input_.step(kIn));
    repeat_offsets(scratch.c_rows, 1, channels, sums_.layout[kIn]);
    Index rows = channels;
    for (int dim = kWidth; dim >= kDepth; --dim) {
      const Phase& taps = block[dim].taps;
      for (Index i = taps.taps - 1; i >= 0; --i) {
        const Index a = input_.tap_offset(dim, taps.first_tap + i);
        const Index c = (taps.first_tap + i) * sums_.layout[dim];
        for (Index row = 0; row < rows; ++row) {
          scratch.a_rows[i * rows + row] = scratch.a_rows[row] + a;
          scratch.c_rows[i * rows + row] = scratch.c_rows[row] + c;
        }
      }
      rows *= taps.taps;
    }
    return rows;
  }

  void add_block(const Sum& sum, const Block& block, Scratch& scratch) const {
    const Dim outer = axes_.outer;
    kernels::Contract args{.a = sum.in,
                           .a_rows = scratch.a_rows,
                           .b = sum.grad,
                           .c = scratch.sums,
                           .c_rows = scratch.c_rows,
                           .rows = list_rows(block, sum.box[kIn].size(), scratch),
                           .columns = sum.box[axes_.column].size(),
                           .vectors = vectors_,
                           .repeats = {sum.box[outer].size(), input_.step(outer), grad_.step(outer),
                                       sums_.layout[outer]},
                           .rows_first = rows_first_,
                           .epilogue = {.accumulate = true},
                           .lanewise = axes_.lanewise};
    if (args.rows == 0) return;
    kernels::Run start;
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      start.a += block[dim].grid * input_.step(dim);
      start.b += block[dim].grid * grad_.step(dim);
    }
    kernels::RunList runs(scratch.runs, {}, start);
    for (int dim = kWidth; dim >= kBatch; --dim) {
      runs.repeat({block[dim].count, input_.step(dim), grad_.step(dim)});
    }
    runs.apply_to(args);
    table().contract(args);
  }

 private:
  LaneAxes axes_;
  InputStage input_;
  OutputStage grad_;
  bool by_tap_;
  int vectors_ = 1;
  bool rows_first_ = false;
  Extents sum_size_{};  // The part of a tile's pixels that one call of the kernel sums over.
  Buffer sums_;
};

}  // namespace

// ---- Where it applies

void add_channel_lanes_grad(const Job& job, Schedules& schedules) {
  for_each_lane_choice(job, [&](LaneAxes axes, StageOptions options) {
    schedules.push_back(std::make_unique<ChannelLanesGrad>(job, axes, options));
  });
}

}  // namespace cliffless::conv
