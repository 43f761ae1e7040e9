// A weight gradient with pixels in the lanes: dot products of planes of the gradient with planes of
// the input. With few output channels, the gradient shifted by a chain of taps gives more rows:
// Σ grad[p] * in[p + t] = Σ grad[p - t] * in[p].

#include <cmath>
#include <cstring>

#include "base/text.h"
#include "cpu/conv/direct/chains.h"
#include "cpu/conv/grad/weight_grad.h"
#include "cpu/conv/staging/input_stage.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::pixel_lanes_grad;

class PixelLanesGrad final : public WeightGrad<PixelLanesGrad> {
 public:
  // ---- Tiles

  PixelLanesGrad(const Job& job, bool in_place)
      : WeightGrad(job),
        input_(job_, in_place ? StageOptions{} : StageOptions{Arrangement::kPlanes, true}),
        grad_(job_, !in_place) {
    const int rows = kernels::dot_rows(table().registers);
    tiling_.unit[kWidth] = kLineFloats;
    tiling_.unit[kOut] = rows;
    tiling_.fine_unit[kOut] = 1;
    tiling_.groups_inner = std::abs(problem().in[kGroup]) < std::abs(problem().in[kWidth]);
    if (problem().out_channels > rows) {
      shrink(kPixelSet, [&](const Extents& size) {
        return real(pixels_of(size)) * kPlanesInL1 <= job.l1_floats();
      });
    }
    shrink(kPixelSet | kWeightSet,
           [&](const Extents& size) { return footprint(size) <= kTileShare * job.l2_floats(); });
    choose_splits({.work = rough_cycles()}, kFewestPixels, sums_buffer(tiling_.total));
    input_.choose_classes(tiling_.size);
    if (!fits()) return;
    if (!in_place && !input_.is_unfolded(kWidth)) {
      longest_chain_ = static_cast<int>(std::max<Index>(rows / problem().out_channels, 1));
    }
    lay_out();
    flattens_ =
        !in_place &&
        input_.step(kHeight) < round_up(row_length(longest_chain_), job.lanes()) + job.lanes() / 2;
  }

  bool fits() const override { return footprint(tiling_.size) <= kMaxStagedFloats / 2; }

  // Lanes between rows multiply zeros of the gradient by whatever input lies there.
  bool needs_fallback() const override { return input_.is_copied(); }

  std::string describe() const override {
    return text("direct, pixels in lanes, ", input_.describe(), describe_splits());
  }

  // Floats moved per product of a gradient and an input channel.
  double waste(const Extents& size) const override {
    const double moved = input_.traffic_for(size) + grad_.traffic_for(size);
    return (moved * (1 + kRowFloats / real(size[kWidth])) +
            weight_floats(problem(), size) * kLaneSumPixels / 4 + kTaskFloats) /
           (output_floats(size) * real(size[kIn]));
  }

  void lay_out() override {
    const Extents& size = tiling_.size;
    input_.lay_out(size);
    sums_ = sums_buffer(size);
    // The gradient has the input's pitch, with zeros where the input has its halo.
    Buffer grad = Buffer().add(size, {kWidth});
    grad.floats = input_.step(kHeight);
    grad_.lay_out(input_.is_copied()
                      ? grad.add(size, {kHeight, kDepth, kBatch}).spread().add(size, {kOut, kGroup})
                      : Buffer());
  }

  const Axis& width() const { return problem().axes[kWidth]; }
  Index shift(int chain) const { return (chain - 1) * width().tap_shift; }
  Index margin() const { return round_up(shift(longest_chain_), kLineFloats); }

  Index row_length(int chain) const {
    return std::min(tiling_.size[kWidth] + shift(chain), input_.step(kHeight));
  }

  double footprint(const Extents& size) const {
    const double halo = std::min(real(width().halo()) / real(size[kWidth]), real(width().taps));
    return input_.floats_for(size) + output_floats(size) * (1 + halo) +
           weight_floats(problem(), size) +
           4 * real(size[kIn] * problem().taps() + pixels_of(size) / size[kWidth]);
  }

  Buffer sums_buffer(const Extents& size) const {
    return Buffer().add(weight_extents(problem(), size),
                        {kWidth, kHeight, kDepth, kIn, kOut, kGroup});
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double tiles = tiles_of(size);
    const Index rows = pixels_of(size) / size[kWidth];
    const Index runs = flattens_ ? rows / size[kHeight] : rows;
    std::array<Index, kernels::dot_rows(32) + 1> chains{};
    for_each_chain(width(), {0, width().taps}, longest_chain_, [&](Index, int n) { ++chains[n]; });
    double compute = 0;
    for (int chain = 1; chain <= longest_chain_; ++chain) {
      if (chains[chain] == 0) continue;
      const Index length = flattens_ ? input_.step(kHeight) : row_length(chain);
      compute +=
          model().dot({.rows = size[kOut] * chain,
                       .columns = size[kIn] * problem().taps() / width().taps * chains[chain],
                       .depth = real(rows * (input_.is_copied() ? length : size[kWidth])),
                       .runs = real(runs),
                       .unaligned = problem().taps() > 1});
    }
    compute *= tiles * real(size[kGroup]);
    return model().with_traffic(compute, {input_.traffic(size, tiles) + grad_.loads(size, tiles)}) +
           splits_.cycles(job_, size, sums_.layout);
  }

  // ---- Run

  struct Scratch {
    Scratch(const PixelLanesGrad& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          grad(arena.take<float>(self.margin() + self.grad_.floats())),
          sums(arena.take<float>(self.sums_.floats)),
          a_rows(arena.take<Index>(self.tiling_.size[kOut] * self.longest_chain_)),
          c_rows(arena.take<Index>(self.tiling_.size[kOut] * self.longest_chain_)),
          b_rows(arena.take<Index>(self.tiling_.size[kIn] * self.problem().taps())),
          c_columns(arena.take<Index>(self.tiling_.size[kIn] * self.problem().taps())),
          runs(arena.take<kernels::Run>(pixels_of(self.tiling_.size) / self.tiling_.size[kWidth])) {
    }

    InputStage::Memory input;
    float* grad;
    std::array<Index, 2> grad_plane{};  // The height and width that `grad` is zero beyond.
    float* sums;
    Index* a_rows;
    Index* c_rows;
    Index* b_rows;
    Index* c_columns;
    kernels::Run* runs;
  };

  void begin(const Box& /*box*/, Scratch& scratch) const {
    std::memset(scratch.sums, 0, static_cast<std::size_t>(sums_.floats * kFloatBytes));
  }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const Extents size = size_of(box);
    const float* const in = input_.load(operands.in, box, scratch.input);
    const float* const grad = load_grad(operands.other, box, scratch);
    kernels::RunList runs(scratch.runs, kernels::RunList::kUnmerged);
    for (int dim = flattens_ ? kDepth : kHeight; dim >= kBatch; --dim) {
      runs.repeat({size[dim], grad_.step(dim), input_.step(dim)});
    }
    const Index last_row = flattens_ ? (size[kHeight] - 1) * input_.step(kHeight) : 0;
    for (int chain = 1; chain <= longest_chain_; ++chain) {
      kernels::Dot args{.a_rows = scratch.a_rows,
                        .b_rows = scratch.b_rows,
                        .c_rows = scratch.c_rows,
                        .c_columns = scratch.c_columns,
                        .rows = list_rows(chain, size[kOut], scratch),
                        .columns = list_columns(chain, size[kIn], scratch),
                        .runs = runs.runs(),
                        .length = last_row + size[kWidth] + shift(chain),
                        .epilogue = {.accumulate = true}};
      for (Index group = 0; group < size[kGroup] && args.columns > 0; ++group) {
        args.a = grad + group * grad_.step(kGroup);
        args.b = in + group * input_.step(kGroup);
        args.c = scratch.sums + group * sums_.layout[kGroup];
        table().dot(args);
      }
    }
  }

  Sums end(const Box& /*box*/, Scratch& scratch) const {
    const bool is_finite = table().sum_rows(
        {.in = scratch.sums, .rows = 1, .columns = sums_.floats, .out = scratch.sums});
    return {{scratch.sums, sums_.layout}, is_finite || !needs_fallback()};
  }

  const float* load_grad(const float* grad, const Box& box, Scratch& scratch) const {
    const std::array plane{box[kHeight].size(), box[kWidth].size()};
    if (grad_.is_copied() && std::exchange(scratch.grad_plane, plane) != plane) {
      std::fill_n(scratch.grad, margin() + grad_.floats(), 0.0F);
    }
    return grad_.load(grad, box, scratch.grad + margin());
  }

  // A row for each tap of a chain, for each output channel.
  Index list_rows(int chain, Index channels, Scratch& scratch) const {
    scratch.a_rows[0] = scratch.c_rows[0] = 0;
    repeat_offsets(scratch.a_rows, 1, chain, -width().tap_shift);
    repeat_offsets(scratch.c_rows, 1, chain, width().tap_period);
    repeat_offsets(scratch.a_rows, chain, channels, grad_.step(kOut));
    repeat_offsets(scratch.c_rows, chain, channels, sums_.layout[kOut]);
    return chain * channels;
  }

  // A column for each tap that starts a chain of this length, for each input channel.
  Index list_columns(int chain, Index channels, Scratch& scratch) const {
    Index columns = 0;
    for (Index z = 0; z < problem().axes[kDepth].taps; ++z) {
      for (Index y = 0; y < problem().axes[kHeight].taps; ++y) {
        const Index in = input_.tap_offset(kDepth, z) + input_.tap_offset(kHeight, y);
        const Index sum = z * sums_.layout[kDepth] + y * sums_.layout[kHeight];
        for_each_chain(width(), {0, width().taps}, longest_chain_, [&](Index tap, int length) {
          if (length != chain) return;
          scratch.b_rows[columns] = in + input_.tap_offset(kWidth, tap);
          scratch.c_columns[columns++] = sum + tap;
        });
      }
    }
    repeat_offsets(scratch.b_rows, columns, channels, input_.step(kIn));
    repeat_offsets(scratch.c_columns, columns, channels, sums_.layout[kIn]);
    return columns * channels;
  }

 private:
  InputStage input_;
  OutputStage grad_;
  int longest_chain_ = 1;
  bool flattens_ = false;  // A run covers all rows of a plane, and the gaps between them.
  Buffer sums_;
};

}  // namespace

// ---- Where it applies

void add_pixel_lanes_grad(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  if (!problem.is_padded() && problem.axes[kWidth].stride == 1 && problem.in[kWidth] == 1 &&
      problem.out[kWidth] == 1) {
    schedules.push_back(std::make_unique<PixelLanesGrad>(job, true));
  }
  schedules.push_back(std::make_unique<PixelLanesGrad>(job, false));
}

}  // namespace cliffless::conv
