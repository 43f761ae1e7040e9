// A correlation with output channels, or groups, in the lanes. Rows of the product are pixels.
// In place it needs no buffer that grows with the kernel, so it can do any job.

#include <cmath>
#include <optional>

#include "base/text.h"
#include "cpu/conv/staging/look_ahead.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/conv/staging/strip_weights.h"
#include "cpu/cost/model.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

// Sums longer than this are cut, so that a pass of weights fits L2 and rounding stays small.
constexpr Index kChunkTerms = 1200;
// Cutting dense channels that are read in place scatters the reads, and saves no buffer.
constexpr Index kInPlaceChunkTerms = 4800;
// The shares of L2 for a tile's activations and for the weights that pass over them.
constexpr double kTileShare = 0.75;
constexpr double kWeightShare = 0.25;
constexpr double kPassingTileShare = 2;
// What starting a row costs, in pixels.
constexpr double kRowPixels = 16;
// What a pixel costs beyond its data, as floats moved.
constexpr double kPixelFloats = 4;
constexpr double kBlockCycles = 170;
// Measured against the contract kernel on dense, well-spread operands.
constexpr double kFilterShare = 0.88;
constexpr double kPlanesSlowdown = 1.3;
constexpr double kAliasedPlanesSlowdown = 1.61;
// With this few tiles of pixels, packing again for each beats a trip through the outer caches.
constexpr Index kMostRepacks = 2;
// Sums this short are bound by their stores, which should then fill whole rows one after another.
constexpr Index kStoreBoundTerms = 300;
// The inputs of a longer sum leave L1 before the next pixels use them.
constexpr Index kMostFilterTerms = 64;
// Shorter ones still do better with wide strips, which write several lines of a pixel at once.
constexpr Index kWideStripTerms = 32;
// Streamed lines of pixels further apart than this compete for memory banks.
constexpr Index kMostStreamedPixelFloats = 256;

bool can_filter(const Correlation& problem) {
  const Axis& width = problem.axes[kWidth];
  return width.taps > 1 && ceil_div(width.taps, width.tap_step()) <= kernels::kMaxFilterTaps &&
         (width.up > 1 || width.tap_period <= 2) &&
         width.grid() >= kernels::kFilterPixels * width.tap_shift;
}

// Inputs half a page apart fall on two sets of L1, where the filter kernel's rows evict each other.
bool crowds_filter(const Correlation& problem) {
  const Axis& width = problem.axes[kWidth];
  return width.taps <= 3 && problem.in[kWidth] * width.tap_shift % (32 * kLineFloats) == 0;
}

class ChannelLanes final : public Schedule {
 public:
  ChannelLanes(const Job& job, LaneAxes axes, StageOptions options)
      : Schedule(job),
        axes_(axes),
        input_(job_, options),
        tiling_(job.problem.extents()),
        out_contiguity_(job.problem.out, kOutputSet, tiling_.total),
        stages_output_(job.problem.out[axes.column] != 1 && tiling_.total[axes.column] > 1) {
    const Index phase_taps = ceil_div(problem().taps(), problem().phases());
    const Index unit = problem().in_channels > kLineFloats ? kLineFloats : 1;
    const bool is_dense = !input_.is_copied() && problem().in[kIn] == 1;
    const Index most_terms = job.most_terms(is_dense ? kInPlaceChunkTerms : kChunkTerms);
    tiling_.size[kIn] = even_piece(problem().in_channels, most_terms / phase_taps, unit);
    terms_ = tiling_.size[kIn] * phase_taps;
    // A run over a few channels is too short, unless it continues into the next tap.
    const bool taps_continue =
        input_.is_copied() ? problem().groups == 1 && !axes.lanewise : problem().in[kIn] == 1;
    taps_inner_ = problem().axes[kWidth].taps > tiling_.size[kIn] && !taps_continue;

    const Index columns = tiling_.total[axes.column];
    vectors_ = kernels::best_vectors(table(), product(pixels_of(tiling_.total), columns),
                                     kernels::kMaxLanewiseVectors);
    constexpr int kWidest = kernels::kMaxLanewiseVectors;
    if (terms_ <= kWideStripTerms && columns % (kWidest * job.lanes()) == 0) vectors_ = kWidest;
    filters_ = axes.lanewise && !job.short_sum && can_filter(problem()) &&
               columns >= kernels::kFilterVectors * job.lanes() && terms_ <= kMostFilterTerms &&
               tiling_.count(kIn) == 1 && (input_.is_copied() || !crowds_filter(problem()));
    if (filters_) {
      vectors_ = kernels::kFilterVectors;
      taps_inner_ = true;
    }
    strip_width_ = columns < job.lanes() ? columns : vectors_ * job.lanes();
    tiling_.unit[axes.column] = strip_width_;
    tiling_.groups_inner = true;
    // Where rows pass through once and nothing is staged, only the last few must stay in L2.
    const bool passes_once =
        axes.lanewise && !input_.is_copied() && !stages_output_ && !LookAhead::pays(job, false);
    const double room = (passes_once ? kPassingTileShare : kTileShare) * job.l2_floats();
    tiling_.shrink(
        kOutputSet, [&](const Extents& size) { return footprint(size) <= room; },
        [&](const Extents& size) { return waste(size); });
    input_.choose_classes(tiling_.size);
    if (input_.is_copied() && input_.floats_for(tiling_.size) > kMaxStagedFloats / 2) {
      cycles_ = HUGE_VAL;
      return;
    }
    lay_out();
    cycles_ = estimate();
  }

  void share(int workers) override {
    tiling_.share(kOutputSet, workers, 1, [&](const Extents& size) { return waste(size); });
    lay_out();
  }

  Index tasks() const override { return tiling_.count_over(kOutputSet); }
  Index shared_bytes() const override { return bytes_of<Shared>(*this); }
  Index worker_bytes() const override { return bytes_of<Scratch>(*this); }

  std::string describe() const override {
    return text("direct, ", axes_.describe(), ", ", input_.describe(),
                stages_output_ ? ", output staged" : "");
  }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    const Shared shared(*this, arena);
    if (!packs_per_task_) pack_all(operands.other, shared.weights, team);
    const Index bytes = worker_bytes();
    team.share(tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      Scratch scratch(*this, own);
      for (Index task = 0; queue.claim(task);) run_task(operands, shared, queue, task, scratch);
    });
    return true;
  }

  struct Shared {
    Shared(const ChannelLanes& self, Arena& arena)
        : weights(arena.take<float>(self.packs_per_task_ ? 0 : self.weights_->floats())) {}

    float* weights;
  };

  struct Scratch {
    Scratch(const ChannelLanes& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          output(arena.take<float>(self.stages_output_ ? self.output_.floats : 0)),
          weights(arena.take<float>(self.packs_per_task_ ? self.weights_->floats() : 0)),
          bias(arena.take<float>(self.axes_.lanewise ? self.pass_[kGroup] * self.pass_[kOut] : 0)),
          pixels(self.tiling_.size, arena),
          runs(arena.take<kernels::Run>(self.problem().taps() *
                                        (self.taps_inner_ ? self.tiling_.size[kIn] : 1))),
          stretches(self.tiling_.size, arena) {}

    InputStage::Memory input;
    float* output;
    float* weights;
    float* bias;
    PixelRows pixels;
    kernels::Run* runs;
    Stretches stretches;
  };

 private:
  // The operands of one pass of weights over a tile, each at the pass's first channel.
  struct Pass {
    Extents size;
    const float* in;
    const float* weights;
    const float* bias;
    float* out;
    bool accumulate;
    kernels::Prefetcher* prefetcher;
  };

  kernels::ProductShape product(Index rows, Index columns) const {
    const double depth = real(tiling_.size[kIn] * problem().taps()) / real(problem().phases()) *
                         (input_.is_padded() ? 1 : useful_share_);
    const Index width_taps = ceil_div(problem().axes[kWidth].taps, problem().axes[kWidth].up);
    const Index run = tiling_.size[kIn] > 4 ? tiling_.size[kIn]
                                            : width_taps * (taps_inner_ ? 1 : tiling_.size[kIn]);
    return {.rows = rows,
            .columns = columns,
            .depth = depth,
            .runs = depth / real(run),
            .lanewise = axes_.lanewise,
            .packed = true};
  }

  double footprint(const Extents& size) const {
    const bool keeps_output = stages_output_ || tiling_.count(kIn) > 1;
    return input_.floats_for(size) + (keeps_output ? output_floats(size) : 0) +
           kPixelFloats * real(pixels_of(size));
  }

  // Floats moved per output.
  double waste(const Extents& size) const {
    const double weights = weight_floats(problem(), size);
    return ((input_.traffic_for(size) + weights) * real(tiling_.count(kIn)) + kTaskFloats) /
               output_floats(size) +
           out_contiguity_.slowdown(size) + kRowPixels / real(size[kWidth]);
  }

  void lay_out() {
    const Extents& size = tiling_.size;
    input_.lay_out(size);
    output_ = stages_output_ ? channels_last_buffer(size, axes_.column, axes_.outer)
                             : Buffer{problem().out};
    pass_ = size;
    const auto room =
        static_cast<Index>(kWeightShare * job_.l2_floats()) / (size[kIn] * problem().taps());
    pass_[axes_.column] = even_piece(size[axes_.column], room, strip_width_);
    pass_[axes_.outer] = even_piece(size[axes_.outer], room / pass_[axes_.column]);
    const StripWeights own(problem(), axes_, strip_width_, pass_);
    packs_per_task_ =
        tiling_.count_over(kPixelSet) <= kMostRepacks && real(own.floats()) < kMaxStagedFloats / 4;
    weights_.emplace(packs_per_task_ ? own
                                     : StripWeights(problem(), axes_, strip_width_, tiling_.total));
    streams_ = !stages_output_ && terms_ <= kChunkTerms && tiling_.count(kIn) == 1 &&
               problem().out[kWidth] * problem().axes[kWidth].up <= kMostStreamedPixelFloats &&
               problem().out_floats() * kFloatBytes > real(job_.machine.l3_bytes) / 2;
  }

  double estimate() const {
    const Extents& size = tiling_.size;
    const double chunks = real(problem().in_channels) / real(size[kIn]);
    const double tiles = problem().out_floats() / output_floats(size);
    const double blocks = Stretches::typical_blocks(problem(), size, input_.is_padded());
    const double phases = std::min(blocks, real(problem().phases()));
    const auto cycles_of = [&](double rows) {
      const auto shape = product(std::max<Index>(std::llround(rows), 1), size[axes_.column]);
      return kernels::contract_cycles(table(), shape, vectors_) * real(size[axes_.outer]);
    };
    // A block at a border is thin, and wastes about half of one tile of rows.
    const double border = (cycles_of(1) / 2 + kBlockCycles) * (blocks - phases);
    const double compute =
        tiles * chunks *
        (phases * (cycles_of(real(pixels_of(size)) / phases) + kBlockCycles) + border);

    const double working = job_.working_floats();
    const auto memory = [&](double floats) {
      return kernels::memory_cycles(job_.machine, floats, working);
    };
    const double reading = memory(tiles * chunks * input_.traffic_for(size));
    const double writing = memory(problem().out_floats() * out_contiguity_.slowdown(size));
    kernels::Traffic traffic;
    traffic.add(reading, tiles * chunks * input_.copy_cycles());
    traffic.add(writing, stages_output_ ? tiles * unstage(size).cycles(table()) : 0);
    const double packs = packs_per_task_ ? real(tiling_.count_over(kPixelSet)) : 1;
    const double packing =
        packs * kernels::overlapped(weights_->pack_cycles(job_, tiling_.total),
                                    memory(real(problem().weights()) * (packs_per_task_ ? 1 : 2)));
    return traffic.with(compute * in_place_slowdown() * (filters_ ? kFilterShare : 1)) + packing;
  }

  // Broadcasting from planes misses L1.
  double in_place_slowdown() const {
    if (input_.is_copied() || axes_.lanewise) return 1;
    const bool is_scattered = std::abs(problem().in[kIn]) >= kLineFloats && tiling_.size[kIn] > 8;
    return !is_scattered                   ? 1
           : is_aliased(problem().in[kIn]) ? kAliasedPlanesSlowdown
                                           : kPlanesSlowdown;
  }

  kernels::StridedCopy unstage(const Extents& size) const {
    return tile_copy(kernels::FarSide::kTarget, kOutputSet, size, output_.layout, problem().out);
  }

  void pack_all(const float* weight, float* packed, const Team& team) const {
    Tiling parts(tiling_.total);
    parts.unit[axes_.column] = strip_width_;
    const Team packers = team.for_work(weights_->pack_cycles(job_, tiling_.total));
    constexpr DimSet kDimsCut = 1U << kGroup | 1U << kOut;
    parts.share(kDimsCut, packers.workers(), 1,
                [&](const Extents& size) { return real(size[axes_.outer]); });
    packers.for_each(parts.count_over(kDimsCut), [&](Index part) {
      Box box = box_of(tiling_.total);
      parts.place(part, kDimsCut, box);
      weights_->pack(job_, weight, box, packed + weights_->offset(box));
    });
  }

  void run_task(const Operands& operands, const Shared& shared, const TaskQueue& queue, Index task,
                Scratch& scratch) const {
    using Writes = LookAhead::Writes;
    LookAhead look_ahead(job_, input_, tiling_,
                         stages_output_ ? Writes::kStaged
                         : streams_     ? Writes::kStreamed
                                        : Writes::kInPlace);
    Box tile = box_of(tiling_.total);
    tiling_.place(task, kOutputSet, tile);
    float* const target = operands.result + problem().out.offset(tile);
    float* const out = stages_output_ ? scratch.output : target;
    scratch.stretches.find(problem(), tile, input_.is_padded());
    Tiling passes(size_of(tile));
    for (const int dim : {kGroup, kOut}) passes.size[dim] = std::min(pass_[dim], passes.total[dim]);
    constexpr DimSet kPassSet = 1U << kGroup | 1U << kOut;

    for (Index chunk = 0; chunk < tiling_.count(kIn); ++chunk) {
      tile[kIn] = piece(chunk, tiling_.size[kIn], problem().in_channels);
      const float* const in = input_.load(operands.in, tile, scratch.input);
      kernels::Prefetcher* const prefetcher = look_ahead.start(operands, queue, task, tile);
      for (Index index = 0; index < passes.count_over(kPassSet); ++index) {
        Box local;
        passes.place(index, kPassSet, local);
        Box box = tile;
        for (const int dim : {kGroup, kOut}) {
          box[dim] = {tile[dim].begin + local[dim].begin, tile[dim].begin + local[dim].end};
        }
        if (packs_per_task_) weights_->pack(job_, operands.other, box, scratch.weights);
        const Pass pass{
            .size = size_of(box),
            .in = in + local[kGroup].begin * input_.step(kGroup),
            .weights = packs_per_task_ ? scratch.weights : shared.weights + weights_->offset(box),
            .bias = chunk == 0 ? bias_of(operands.bias, box, scratch) : nullptr,
            .out = out + output_.layout.offset(local),
            .accumulate = chunk > 0,
            .prefetcher = prefetcher};
        scratch.stretches.for_each_block(
            [&](const Block& block) { run_pieces(pass, block, scratch); });
      }
    }
    if (stages_output_) unstage(size_of(tile)).run(table(), out, target);
  }

  // The bias of `box`, dense along its columns, with rows bias_step() apart.
  const float* bias_of(const float* bias, const Box& box, Scratch& scratch) const {
    if (bias == nullptr) return nullptr;
    const Index channels = problem().out_channels;
    bias += box[kGroup].begin * channels + box[kOut].begin;
    if (!axes_.lanewise || channels == 1) return bias;
    kernels::StridedCopy(kernels::FarSide::kSource,
                         {{box[kGroup].size(), channels, 1}, {box[kOut].size(), 1, bias_step()}})
        .run(table(), bias, scratch.bias);
    return scratch.bias;
  }

  Index bias_step() const { return axes_.lanewise ? pass_[kGroup] : problem().out_channels; }

  Index list_rows(const Block& block, Scratch& scratch) const {
    return scratch.pixels.list(problem(), block, input_, output_.layout);
  }

  kernels::RunList list_runs(const Block& block, Index channels, kernels::RunList runs) const {
    const auto add_taps = [&](int dim) {
      repeat_taps(runs, problem().axes[dim], block[dim].taps, [&](Index tap) {
        return kernels::Run{input_.tap_offset(dim, tap), tap * weights_->step(dim)};
      });
    };
    if (taps_inner_) add_taps(kWidth);
    runs.repeat({channels, input_.step(kIn), weights_->step(kIn)});
    if (!taps_inner_) add_taps(kWidth);
    add_taps(kHeight);
    add_taps(kDepth);
    return runs;
  }

  // Does the whole strips of a block line by line, if it can, and returns how many columns that
  // was.
  Index filter_block(const Pass& pass, const Block& block, Scratch& scratch) const {
    const Axis& width = problem().axes[kWidth];
    const Stretch& line = block[kWidth];
    // Pixels this far apart share inputs.
    const Index spacing = width.tap_shift;
    if (!filters_ || input_.is_unfolded(kWidth) || line.taps.taps == 0 ||
        line.count < kernels::kFilterPixels * spacing || pass.size[kGroup] < strip_width_) {
      return 0;
    }
    Block first_taps = block;
    first_taps[kWidth].taps.taps = 1;
    const Index stride = width.up == 1 ? width.tap_period : 1;
    kernels::Filter args{
        .in_step = input_.step(kWidth) * spacing / stride,
        .weight_step = weights_->step(kWidth) * width.tap_step(),
        .weight_strip = weights_->strip_step(),
        .out_step = output_.layout[kWidth] * width.up * spacing,
        .runs = list_runs(first_taps, pass.size[kIn], {scratch.runs, kernels::RunList::kUnmerged})
                    .runs(),
        .taps = line.taps.taps,
        .stride = stride,
        .pixels = line.count,
        .spacing = spacing,
        .strips = pass.size[kGroup] / strip_width_,
        .stream = streams_,
        .prefetcher = pass.prefetcher};
    first_taps[kWidth].count = 1;
    const Index lines = list_rows(first_taps, scratch);
    for (Index i = 0; i < lines; ++i) {
      for (Index channel = 0; channel < pass.size[kOut]; ++channel) {
        args.in = pass.in + scratch.pixels.in[i];
        args.weights = pass.weights + channel * weights_->step(kOut);
        args.out = pass.out + scratch.pixels.out[i] + channel * output_.layout[kOut];
        args.bias = pass.bias == nullptr ? nullptr : pass.bias + channel * bias_step();
        table().filter(args);
      }
    }
    return args.strips * strip_width_;
  }

  void run_pieces(const Pass& pass, const Block& block, Scratch& scratch) const {
    const std::array taps{block[kBatch].taps, block[kDepth].taps, block[kHeight].taps,
                          block[kWidth].taps};
    Pass part = pass;
    Block piece = block;
    for_each_tap_piece(job_, taps, pass.size[kIn], [&](const auto& piece_taps) {
      for (int dim = kDepth; dim < kPixelDims; ++dim) piece[dim].taps = piece_taps[dim];
      run_block(part, piece, scratch);
      part.accumulate = true;
      part.bias = nullptr;
    });
  }

  void run_block(const Pass& pass, const Block& block, Scratch& scratch) const {
    const Index done = filter_block(pass, block, scratch);
    if (done == pass.size[axes_.column]) return;
    const Dim outer = axes_.outer;
    kernels::Contract args{.a = pass.in + done,
                           .a_rows = scratch.pixels.in,
                           .b = pass.weights + done / strip_width_ * weights_->strip_step(),
                           .c = pass.out + done,
                           .c_rows = scratch.pixels.out,
                           .rows = list_rows(block, scratch),
                           .columns = pass.size[axes_.column] - done,
                           .vectors = vectors_,
                           .b_strip = weights_->strip_step(),
                           .repeats = {pass.size[outer], input_.step(outer), weights_->step(outer),
                                       output_.layout[outer], bias_step()},
                           .rows_first = terms_ <= kStoreBoundTerms,
                           .bias = pass.bias == nullptr ? nullptr : pass.bias + done,
                           .lanewise = axes_.lanewise,
                           .accumulate = pass.accumulate,
                           .stream = streams_,
                           .prefetcher = pass.prefetcher};
    list_runs(block, pass.size[kIn], {scratch.runs, {}}).apply_to(args);
    table().contract(args);
  }

  LaneAxes axes_;
  InputStage input_;
  Tiling tiling_;  // Its input channels are the chunks that each task sums over.
  Contiguity out_contiguity_;
  bool stages_output_;
  double useful_share_ = problem().useful_share();
  Index terms_ = 0;          // In the sum over one chunk.
  bool taps_inner_ = false;  // Runs go along the kernel's width rather than the channels.
  bool filters_ = false;     // Lines of pixels go to the filter kernel.
  int vectors_ = 1;
  Index strip_width_ = 0;

  Buffer output_;
  Extents pass_{};  // The channels whose weights pass over a tile together.
  std::optional<StripWeights> weights_;
  bool packs_per_task_ = false;
  bool streams_ = false;
};

}  // namespace

void add_channel_lanes(const Job& job, Schedules& schedules) {
  for_each_lane_choice(job, [&](LaneAxes axes, StageOptions options) {
    schedules.push_back(std::make_unique<ChannelLanes>(job, axes, options));
  });
}

}  // namespace cliffless::conv
