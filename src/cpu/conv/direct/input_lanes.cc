// A correlation with input channels in the lanes: each output is a dot product. Nothing is staged
// or packed, which suits channels-last layers with few pixels or few output channels.

#include <cmath>

#include "cpu/conv/staging/input_stage.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/cost/model.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

constexpr double kTileShare = 0.5;  // Of L2, for a tile's input, weights and lists of pixels.
constexpr double kBlockCycles = 170;
// Measured: both operands stream through L1.
constexpr double kStreamSlowdown = 1.15;
// Longer sums than this would cost accuracy.
constexpr Index kMostTerms = 32768;

class InputLanes final : public Schedule {
 public:
  explicit InputLanes(const Job& job)
      : Schedule(job), input_(job_, {}), tiling_(problem().extents()) {
    tiling_.groups_inner = true;
    tiling_.unit[kOut] = kernels::dot_rows(table().registers);
    tiling_.shrink(
        kOutputSet,
        [&](const Extents& size) {
          return input_.floats_for(size) + weight_floats(problem(), size) +
                     4 * real(pixels_of(size)) <=
                 kTileShare * job.l2_floats();
        },
        [&](const Extents& size) { return waste(size); });
    input_.choose_classes(tiling_.size);
    input_.lay_out(tiling_.size);
    cycles_ = estimate();
  }

  void share(int workers) override {
    tiling_.share(kOutputSet, workers, 1, [&](const Extents& size) { return waste(size); });
  }

  Index tasks() const override { return tiling_.count_over(kOutputSet); }
  Index worker_bytes() const override { return bytes_of<Scratch>(*this); }
  std::string describe() const override {
    return "direct, input channels in lanes, input in place";
  }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    const Index bytes = worker_bytes();
    team.share(tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      Scratch scratch(*this, own);
      scratch.weight_rows[0] = scratch.columns[0] = 0;
      repeat_offsets(scratch.weight_rows, 1, tiling_.size[kOut], problem().weight[kOut]);
      repeat_offsets(scratch.columns, 1, tiling_.size[kOut], problem().out[kOut]);
      for (Index task = 0; queue.claim(task);) run_task(operands, task, scratch);
    });
    return true;
  }

  struct Scratch {
    Scratch(const InputLanes& self, Arena& arena)
        : pixels(self.tiling_.size, arena),
          weight_rows(arena.take<Index>(self.tiling_.size[kOut])),
          columns(arena.take<Index>(self.tiling_.size[kOut])),
          runs(arena.take<kernels::Run>(self.problem().taps())),
          stretches(self.tiling_.size, arena) {}

    PixelRows pixels;
    Index* weight_rows;
    Index* columns;
    kernels::Run* runs;
    Stretches stretches;
  };

 private:
  double waste(const Extents& size) const {
    return (input_.traffic_for(size) + weight_floats(problem(), size) + kTaskFloats) /
           output_floats(size);
  }

  double estimate() const {
    const Extents& size = tiling_.size;
    const double tiles = problem().out_floats() / output_floats(size);
    const double blocks = Stretches::typical_blocks(problem(), size, false);
    const double taps = problem().phase_taps() * problem().useful_share();
    const kernels::ProductShape shape{
        .rows = std::max<Index>(std::llround(real(pixels_of(size)) / blocks), 1),
        .columns = size[kOut],
        .depth = std::max(taps, 0.1) * real(size[kIn]),
        .runs = std::max(taps, 0.1),
        .unaligned = size[kIn] % job_.lanes() != 0};
    const double compute =
        tiles * real(pixels_of(size)) / real(shape.rows) *
        (kBlockCycles + real(size[kGroup]) * kernels::dot_cycles(table(), shape));
    const double moved = tiles * (input_.traffic_for(size) + weight_floats(problem(), size)) +
                         problem().out_floats();
    return kernels::overlapped(compute * kStreamSlowdown,
                               kernels::memory_cycles(job_.machine, moved, job_.working_floats()));
  }

  void run_task(const Operands& operands, Index task, Scratch& scratch) const {
    const Correlation& problem = this->problem();
    Box tile = box_of(tiling_.total);
    tiling_.place(task, kOutputSet, tile);
    InputStage::Memory unused;
    const float* const in = input_.load(operands.in, tile, unused);
    const float* const weights = operands.other + weight_offset(problem.weight, tile);
    float* const out = operands.result + problem.out.offset(tile);
    if (operands.bias != nullptr) {
      Layout bias;
      bias.step[kGroup] = problem.out_channels;
      bias.step[kOut] = 1;
      tile_copy(kernels::FarSide::kTarget, kOutputSet, size_of(tile), bias, problem.out)
          .run(table(), operands.bias + bias.offset(tile), out);
    }
    scratch.stretches.find(problem, tile, false);
    scratch.stretches.for_each_block([&](const Block& block) {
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
                        .columns = tile[kOut].size(),
                        .runs = runs.runs(),
                        .length = runs.length(),
                        .accumulate = operands.bias != nullptr};
      for (Index group = 0; group < tile[kGroup].size(); ++group) {
        args.a = in + group * problem.in[kGroup];
        args.b = weights + group * problem.weight[kGroup];
        args.c = out + group * problem.out[kGroup];
        table().dot(args);
      }
    });
  }

  InputStage input_;
  Tiling tiling_;
};

}  // namespace

void add_input_lanes(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  if (problem.in[kIn] == 1 && problem.weight[kIn] == 1 && problem.in_channels >= job.lanes() &&
      problem.in_channels * problem.taps() <= kMostTerms) {
    schedules.push_back(std::make_unique<InputLanes>(job));
  }
}

}  // namespace cliffless::conv
