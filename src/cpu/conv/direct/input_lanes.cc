// A correlation with input channels in the lanes: each output is a dot product. Nothing is staged
// or packed, which suits channels-last layers with few pixels or few output channels.

#include <cmath>

#include "cpu/conv/direct/segments.h"
#include "cpu/conv/driver.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::input_lanes;

// Longer sums than this would cost accuracy.
constexpr Index kMostTerms = 32768;

class InputLanes final : public Forward<InputLanes> {
 public:
  // ---- Tiles

  explicit InputLanes(const Job& job) : Forward(job), input_(job_, {}) {
    tiling_.groups_inner = true;
    tiling_.unit[kOut] = kernels::dot_rows(table().registers);
    shrink(kOutputSet, [&](const Extents& size) {
      return input_.floats_for(size) + weight_floats(problem(), size) + 4 * real(pixels_of(size)) <=
             kTileShare * job.l2_floats();
    });
    input_.choose_classes(tiling_.size);
  }

  std::string describe() const override {
    return "direct, input channels in lanes, input in place";
  }

  void lay_out() override { input_.lay_out(tiling_.size); }

  double waste(const Extents& size) const override {
    return (input_.traffic_for(size) + weight_floats(problem(), size) + kTaskFloats) /
           output_floats(size);
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double tiles = problem().out_floats() / output_floats(size);
    const double blocks = Segments::typical_blocks(problem(), size, false);
    const double taps = problem().phase_taps() * problem().useful_share();
    const cost::ProductShape shape{
        .rows = std::max<Index>(std::llround(real(pixels_of(size)) / blocks), 1),
        .columns = size[kOut],
        .depth = std::max(taps, 0.1) * real(size[kIn]),
        .runs = std::max(taps, 0.1),
        .unaligned = size[kIn] % job_.lanes() != 0};
    const double compute = tiles * real(pixels_of(size)) / real(shape.rows) *
                           (rates().block + real(size[kGroup]) * model().dot(shape));
    const double moved = tiles * (input_.traffic_for(size) + weight_floats(problem(), size)) +
                         problem().out_floats();
    // Both operands stream through L1.
    return model().overlapped(compute * rates().streamed * rates().streamed,
                              job_.memory_cycles(moved));
  }

  // ---- Run

  struct Scratch {
    Scratch(const InputLanes& self, Arena& arena)
        : pixels(self.tiling_.size, arena),
          weight_rows(arena.take<Index>(self.tiling_.size[kOut])),
          columns(arena.take<Index>(self.tiling_.size[kOut])),
          runs(arena.take<kernels::Run>(self.problem().taps())),
          segments(self.tiling_.size, arena) {}

    PixelRows pixels;
    Index* weight_rows;
    Index* columns;
    kernels::Run* runs;
    Segments segments;
  };

  void compute(const Operands& operands, const Tile& tile, Scratch& scratch) const {
    const Correlation& problem = this->problem();
    InputStage::Memory unused;
    const float* const in = input_.load(operands.in, tile.box, unused);
    const float* const weights = operands.other + weight_offset(problem.weight, tile.box);
    scratch.weight_rows[0] = scratch.columns[0] = 0;
    repeat_offsets(scratch.weight_rows, 1, tile.box[kOut].size(), problem.weight[kOut]);
    repeat_offsets(scratch.columns, 1, tile.box[kOut].size(), problem.out[kOut]);
    scratch.segments.find(problem, tile.box, false);
    scratch.segments.for_each_block([&](const Block& block) {
      kernels::RunList runs(scratch.runs, {problem.in_channels, 1, 1});
      for (int dim = kWidth; dim >= kDepth; --dim) {
        repeat_taps(runs, problem.axes[dim], block[dim].taps, [&](Index tap) {
          return kernels::Run{input_.tap_offset(dim, tap), tap * problem.weight[dim]};
        });
      }
      kernels::Dot args{.a_rows = scratch.pixels.in,
                        .b_rows = scratch.weight_rows,
                        .c_rows = scratch.pixels.out,
                        .c_columns = scratch.columns,
                        .rows = scratch.pixels.list(problem, block, input_, problem.out),
                        .columns = tile.box[kOut].size(),
                        .runs = runs.runs(),
                        .length = runs.length()};
      for (Index group = 0; group < tile.box[kGroup].size(); ++group) {
        args.a = in + group * problem.in[kGroup];
        args.b = weights + group * problem.weight[kGroup];
        args.c = tile.out + group * problem.out[kGroup];
        args.epilogue = tile.epilogue.from(group * problem.out_channels);
        table().dot(args);
      }
    });
  }

 private:
  InputStage input_;
};

}  // namespace

// ---- Where it applies

void add_input_lanes(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  if (problem.in[kIn] == 1 && problem.weight[kIn] == 1 && problem.in_channels >= job.lanes() &&
      problem.in_channels * problem.taps() <= kMostTerms) {
    schedules.push_back(std::make_unique<InputLanes>(job));
  }
}

}  // namespace cliffless::conv
