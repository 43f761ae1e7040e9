// A weight gradient with input channels in the lanes, and output channels as the rows of the
// product. That is the order of the weights themselves, so the sums need no transposing, and are
// often made right where they belong. It suits layers with many weights and few pixels.

#include <cmath>

#include "base/text.h"
#include "cpu/conv/grad/weight_grad.h"
#include "cpu/conv/staging/input_stage.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::input_lanes_grad;

// Whether the taps along the width continue the input channels, in the input and in the weights.
bool taps_join_channels(const Correlation& problem) {
  const Axis& width = problem.axes[kWidth];
  return width.taps > 1 && width.dilation == 1 && !width.is_padded() &&
         problem.in[kWidth] == problem.in_channels &&
         problem.weight[kWidth] == problem.in_channels && problem.in_channels < kLineFloats &&
         (problem.in_channels == 1 || (problem.in[kIn] == 1 && problem.weight[kIn] == 1));
}

class InputLanesGrad final : public WeightGrad<InputLanesGrad> {
 public:
  // ---- Tiles

  InputLanesGrad(const Job& job, Arrangement arrangement)
      : WeightGrad(job),
        input_(job_, {arrangement}),
        grad_(job_, problem().out[kOut] == 1 && is_aliased(problem().out[kWidth])),
        joined_taps_(taps_join_channels(problem()) ? problem().axes[kWidth].taps : 1) {
    const Index columns = problem().in_channels * joined_taps_;
    vectors_ =
        model().best_vectors({.rows = problem().out_channels, .columns = columns, .depth = 128}, 4);
    tiling_.unit[kIn] = joined_taps_ > 1 ? problem().in_channels : vectors_ * job.lanes();
    tiling_.fine_unit[kIn] = joined_taps_ > 1 ? 0 : job.lanes();
    tiling_.unit[kOut] = 24;  // Whole tiles of 3, 4, 6 or 8 rows.
    tiling_.fine_unit[kOut] = 4;
    tiling_.groups_inner = true;
    // A strip of the input stays in L1 while the output channels pass.
    const auto most_pixels = static_cast<Index>(job.l1_floats()) / kLineFloats * 3 / 4;
    shrink(kPixelSet, [&](const Extents& size) { return pixels_of(size) <= most_pixels; });
    const auto is_cached = [&](const Extents& size) {
      return footprint(size) <= kTileShare * job.l2_floats();
    };
    shrink(kPixelSet | kWeightSet, [&](const Extents& size) {
      return is_cached(size) || pixels_of(size) < 2 * kFewestPixels;
    });
    shrink(kWeightSet, is_cached);
    choose_splits({.work = rough_cycles()}, kFewestPixels, sums_buffer(tiling_.total));
    sums_in_place_ = splits_.count() == 1 && (joined_taps_ > 1 || problem().weight[kIn] == 1);
    input_.choose_classes(tiling_.size);
  }

  bool fits() const override { return footprint(tiling_.size) <= kMaxStagedFloats / 8; }

  std::string describe() const override {
    return text("direct, input channels in lanes, ", input_.describe(),
                grad_.is_copied() ? ", gradient staged" : "", describe_splits());
  }

  // Floats moved per product of a gradient and an input channel.
  double waste(const Extents& size) const override {
    return (input_.traffic_for(size) + grad_.traffic_for(size) + weight_floats(problem(), size) +
            kTaskFloats) /
           (output_floats(size) * real(size[kIn]));
  }

  void lay_out() override {
    input_.lay_out(tiling_.size);
    grad_.lay_out(channels_last_buffer(tiling_.size, kOut, kGroup));
    sums_ = sums_in_place_ ? Buffer{problem().weight} : sums_buffer(tiling_.size);
  }

  // A short sum is bound by its stores, which should then go to memory in order.
  static bool is_short(const Extents& size) { return pixels_of(size) < kFewestPixels; }

  // Sums pass through once for each tile of pixels, so most of them may lie beyond L2.
  double footprint(const Extents& size) const {
    return input_.floats_for(size) + output_floats(size) + weight_floats(problem(), size) / 4;
  }

  Buffer sums_buffer(const Extents& size) const {
    return Buffer().add(weight_extents(problem(), size),
                        {kIn, kWidth, kHeight, kDepth, kOut, kGroup});
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double tiles = tiles_of(size);
    const double depth = real(pixels_of(size)) * problem().useful_share();
    const cost::ProductShape shape{.rows = size[kOut],
                                   .columns = size[kIn] * joined_taps_,
                                   .depth = depth,
                                   .runs = std::max(depth / real(size[kWidth]), 1.0),
                                   .unaligned = joined_taps_ > 1};
    double compute = tiles * real(problem().taps() / joined_taps_) *
                     (rates().block + real(size[kGroup]) * model().contract(shape, vectors_));
    if (!input_.is_copied() && is_aliased(input_.step(kWidth))) compute *= rates().aliased_pixels;
    const bool is_columnwise = is_far_apart(input_.step(kWidth)) && !is_short(size);
    const double waiting = input_.is_copied() ? 0
                           : is_columnwise    ? rates().memory_far
                                              : rates().memory_strided;
    const double further =
        waiting * problem().in_floats() + (sums_in_place_ ? real(problem().weights()) : 0);
    return model().with_traffic(compute, {input_.traffic(size, tiles),
                                          grad_.loads(size, tiles),
                                          {job_.memory_cycles(further)}}) +
           (sums_in_place_ ? 0 : splits_.cycles(job_, size, sums_.layout));
  }

  // ---- Run

  struct Scratch {
    Scratch(const InputLanesGrad& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          grad(arena.take<float>(self.grad_.floats())),
          sums(arena.take<float>(self.sums_in_place_ ? 0 : self.sums_.floats)),
          a_rows(arena.take<Index>(self.tiling_.size[kOut])),
          c_rows(arena.take<Index>(self.tiling_.size[kOut])),
          runs(arena.take<kernels::Run>(pixels_of(self.tiling_.size))) {}

    InputStage::Memory input;
    float* grad;
    float* sums;
    Index* a_rows;
    Index* c_rows;
    kernels::Run* runs;
    bool has_sums = false;
  };

  static void begin(const Box& /*box*/, Scratch& scratch) { scratch.has_sums = false; }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const Extents size = size_of(box);
    const float* const grad = grad_.load(operands.other, box, scratch.grad);
    scratch.a_rows[0] = scratch.c_rows[0] = 0;
    repeat_offsets(scratch.a_rows, 1, size[kOut], grad_.step(kOut));
    repeat_offsets(scratch.c_rows, 1, size[kOut], sums_.layout[kOut]);
    kernels::Contract args{
        .a = grad,
        .a_rows = scratch.a_rows,
        .b = input_.load(operands.in, box, scratch.input),
        .c_rows = scratch.c_rows,
        .rows = size[kOut],
        .columns = size[kIn] * joined_taps_,
        .vectors = vectors_,
        .repeats = {size[kGroup], grad_.step(kGroup), input_.step(kGroup), sums_.layout[kGroup]},
        .rows_first = is_short(size),
        .epilogue = {.accumulate = std::exchange(scratch.has_sums, true)}};
    float* const sums =
        sums_in_place_ ? operands.result + weight_offset(problem().weight, box) : scratch.sums;
    for (Index index = 0; index < problem().taps() / joined_taps_; ++index) {
      kernels::Run start;
      std::array<kernels::Loop, kPixelDims> loops;
      args.c = sums;
      for (Index dim = kWidth, rest = index; dim >= kBatch; --dim) {
        const Axis& axis = problem().axes[dim];
        const Index taps = dim == kWidth ? axis.taps / joined_taps_ : axis.taps;
        const Index tap = rest % taps;
        rest /= taps;
        const Range pixels = box[dim].within(inside(axis.origin(tap), axis.stride, axis.in));
        const int at = static_cast<int>(dim);
        loops[dim] = {pixels.size(), grad_.step(at), input_.step(at)};
        start.a += (pixels.begin - box[dim].begin) * loops[dim].a;
        start.b += (pixels.begin - box[dim].begin) * loops[dim].b + input_.tap_offset(at, tap);
        args.c += tap * sums_.layout[at];
      }
      kernels::RunList runs(scratch.runs, {}, start);
      for (int dim = kWidth; dim >= kBatch; --dim) runs.repeat(loops[dim]);
      runs.apply_to(args);
      table().contract(args);
    }
  }

  Sums end(const Box& /*box*/, Scratch& scratch) const {
    return {{sums_in_place_ ? nullptr : scratch.sums, sums_.layout}};
  }

 private:
  InputStage input_;
  OutputStage grad_;
  Index joined_taps_;  // Taps along the width that share the lanes with the channels.
  bool sums_in_place_ = false;
  int vectors_ = 1;
  Buffer sums_;
};

}  // namespace

// ---- Where it applies

void add_input_lanes_grad(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  const auto add = [&](Arrangement arrangement) {
    schedules.push_back(std::make_unique<InputLanesGrad>(job, arrangement));
  };
  if (taps_join_channels(problem)) return add(Arrangement::kInPlace);
  if (problem.in_channels < job.lanes()) return;
  if (problem.in[kIn] == 1) add(Arrangement::kInPlace);
  if (problem.in[kIn] != 1 || is_far_apart(problem.in[kWidth])) add(Arrangement::kChannelsLast);
}

}  // namespace cliffless::conv
