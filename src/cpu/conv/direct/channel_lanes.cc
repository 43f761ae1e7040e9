// A correlation with output channels, or groups, in the lanes. Rows of the product are pixels.
// In place it needs no buffer that grows with the kernel, so it can do any job.

#include <cmath>
#include <optional>

#include "base/text.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/conv/staging/chunks.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/conv/staging/strip_weights.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::channel_lanes;

class ChannelLanes final : public Forward<ChannelLanes> {
 public:
  // ---- Tiles

  ChannelLanes(const Job& job, LaneAxes axes, StageOptions options)
      : Forward(job),
        axes_(axes),
        input_(job_, options),
        output_(job_, job.problem.out[axes.column] != 1 && tiling_.total[axes.column] > 1) {
    const Index phase_taps = ceil_div(problem().taps(), problem().phases());
    const Index unit = problem().in_channels > kLineFloats ? kLineFloats : 1;
    const bool is_dense = !input_.is_copied() && problem().in[kIn] == 1;
    const Index most_terms = job.most_terms(is_dense ? kInPlaceChunkTerms : kChunkTerms);
    tiling_.size[kIn] = even_piece(problem().in_channels, most_terms / phase_taps, unit);
    if (phase_taps >= kPatchTaps && !input_.is_copied() && !is_dense) tiling_.size[kIn] = 1;
    terms_ = tiling_.size[kIn] * phase_taps;
    // A run over a few channels is too short, unless it continues into the next tap.
    const bool taps_continue =
        input_.is_copied() ? problem().groups == 1 && !axes.lanewise : problem().in[kIn] == 1;
    taps_inner_ = problem().axes[kWidth].taps > tiling_.size[kIn] && !taps_continue;

    const Index columns = tiling_.total[axes.column];
    vectors_ = model().best_vectors(product(pixels_of(tiling_.total), columns),
                                    kernels::kMaxLanewiseVectors);
    constexpr int kWidest = kernels::kMaxLanewiseVectors;
    if (terms_ <= kWideStripTerms && columns % (kWidest * job.lanes()) == 0) vectors_ = kWidest;
    strip_width_ = columns < job.lanes() ? columns : vectors_ * job.lanes();
    tiling_.unit[axes.column] = strip_width_;
    tiling_.groups_inner = true;
    // Where rows pass through once and nothing is staged, only the last few must stay in L2.
    const bool passes_once = axes.lanewise && !input_.is_copied() && !output_.is_copied() &&
                             !Chunks::fetching_pays(job, false);
    const double room = (passes_once ? kPassingTileShare : kTileShare) * job.l2_floats();
    shrink(kOutputSet, [&](const Extents& size) { return footprint(size) <= room; });
    input_.choose_classes(tiling_.size);
  }

  bool fits() const override {
    return !input_.is_copied() || input_.floats_for(tiling_.size) <= kMaxStagedFloats / 2;
  }

  std::string describe() const override {
    return text("direct, ", axes_.describe(), ", ", input_.describe(),
                output_.is_copied() ? ", output staged" : "");
  }

  double footprint(const Extents& size) const {
    const bool keeps_output = output_.is_copied() || tiling_.count(kIn) > 1;
    return input_.floats_for(size) + (keeps_output ? output_floats(size) : 0) +
           kPixelFloats * real(pixels_of(size));
  }

  // Floats moved per output.
  double waste(const Extents& size) const override {
    const double weights = weight_floats(problem(), size);
    return ((input_.traffic_for(size) + weights) * real(tiling_.count(kIn)) + kTaskFloats) /
               output_floats(size) +
           output_.slowdown(size) + kRowPixels / real(size[kWidth]);
  }

  void lay_out() override {
    const Extents& size = tiling_.size;
    input_.lay_out(size);
    output_.lay_out(channels_last_buffer(size, axes_.column, axes_.outer));
    pass_ = size;
    const double floats = job_.fetches_weights() ? kFetchedFloats : kWeightShare * job_.l2_floats();
    const auto room = static_cast<Index>(floats) / (size[kIn] * problem().taps());
    pass_[axes_.column] = even_piece(size[axes_.column], room, strip_width_);
    pass_[axes_.outer] = even_piece(size[axes_.outer], room / pass_[axes_.column]);
    const StripWeights own(problem(), axes_, strip_width_, pass_);
    packs_per_task_ = !job_.use.keeps_weights && tiling_.count_over(kPixelSet) <= kMostRepacks &&
                      real(own.floats()) < kMaxStagedFloats / 4;
    weights_.emplace(packs_per_task_ ? own
                                     : StripWeights(problem(), axes_, strip_width_, tiling_.total));
    streams_ = !job_.use.has_tail && !output_.is_copied() && terms_ <= kChunkTerms &&
               tiling_.count(kIn) == 1 &&
               problem().out[kWidth] * problem().axes[kWidth].up <= kMostStreamedPixelFloats &&
               job_.outgrows_l3(problem().out_floats());
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double chunks = real(problem().in_channels) / real(size[kIn]);
    const double tiles = problem().out_floats() / output_floats(size);
    const double blocks = Segments::typical_blocks(problem(), size, input_.is_padded());
    const double phases = std::min(blocks, real(problem().phases()));
    const auto cycles_of = [&](double rows) {
      const auto shape = product(std::max<Index>(std::llround(rows), 1), size[axes_.column]);
      return model().contract(shape, vectors_) * real(size[axes_.outer]);
    };
    // A block at a border is thin, and wastes about half of one tile of rows.
    const double border = (cycles_of(1) / 2 + rates().block) * (blocks - phases);
    const double with_borders =
        phases * (cycles_of(real(pixels_of(size)) / phases) + rates().block) + border;
    // A small plane is all border.
    const double all_thin = blocks * (cycles_of(real(pixels_of(size)) / blocks) + rates().block);
    const double compute = tiles * chunks * std::max(with_borders, all_thin);

    const double packs = packs_per_task_ ? real(tiling_.count_over(kPixelSet)) : 1;
    return packs * pack_cycles() + model().with_traffic(compute * in_place_slowdown(),
                                                        {input_.traffic(size, tiles * chunks),
                                                         output_.stores(size, tiles)});
  }

  double pack_cycles() const {
    return model().overlapped(
        weights_->pack_cycles(job_, tiling_.total),
        job_.memory_cycles(real(problem().weights()) * (packs_per_task_ ? 1 : 2)));
  }

  cost::ProductShape product(Index rows, Index columns) const {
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

  // Broadcasting from planes misses L1, and so do many taps that fall on the same sets.
  double in_place_slowdown() const {
    if (input_.is_copied()) return 1;
    if (axes_.lanewise) {
      const bool is_crowded = is_aliased(problem().in[kWidth]) && terms_ > kLinesOfOneSet;
      return is_crowded ? rates().aliased_planes : 1;
    }
    const bool is_scattered = std::abs(problem().in[kIn]) >= kLineFloats && tiling_.size[kIn] > 8;
    return !is_scattered                   ? 1
           : is_aliased(problem().in[kIn]) ? rates().aliased_planes
                                           : rates().strided;
  }

  // ---- Run

  struct Scratch {
    Scratch(const ChannelLanes& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          output(arena.take<float>(self.output_.floats())),
          weights(arena.take<float>(self.packs_per_task_ ? self.weights_->floats() : 0)),
          bias(arena.take<float>(self.axes_.lanewise ? self.pass_[kGroup] * self.pass_[kOut] : 0)),
          pixels(self.tiling_.size, arena),
          runs(arena.take<kernels::Run>(self.problem().taps() *
                                        (self.taps_inner_ ? self.tiling_.size[kIn] : 1))),
          segments(self.tiling_.size, arena) {}

    InputStage::Memory input;
    float* output;
    float* weights;
    float* bias;
    PixelRows pixels;
    kernels::Run* runs;
    Segments segments;
    kernels::Prefetcher prefetcher;
  };

  // The operands of one pass of weights over a tile, each at the pass's first channel.
  struct Pass {
    Extents size;
    const float* in;
    const float* weights;
    float* out;
    kernels::Epilogue epilogue;
    kernels::Prefetcher* prefetcher;
  };

  std::string packing_name() const override { return text(axes_.describe(), ' ', strip_width_); }
  Index packed_floats() const override { return packs_per_task_ ? 0 : weights_->floats(); }

  Tiling parts_to_pack(int workers) const {
    Tiling parts(tiling_.total);
    parts.unit[axes_.column] = strip_width_;
    parts.unit[kIn] = kLineFloats;
    parts.share(kWeightSet, workers, 1, [&](const Extents& size) {
      return real(size[axes_.outer]) * (size[kIn] < tiling_.total[kIn] ? kCutChannelsWaste : 1);
    });
    return parts;
  }

  Fork packing(int workers) const {
    if (packs_per_task_) return {};
    workers = job_.workers_for(workers, pack_cycles());
    return Fork::even(workers, parts_to_pack(workers).count_over(kWeightSet), pack_cycles());
  }

  bool pack(const float* weight, float* packed, const Team& team, Arena /*arena*/) const override {
    if (packs_per_task_) return true;
    const Team packers = job_.team_for(team, pack_cycles());
    const Tiling parts = parts_to_pack(packers.workers());
    packers.for_each(parts.count_over(kWeightSet), [&](Index part) {
      Box box = box_of(tiling_.total);
      parts.place(part, kWeightSet, box);
      weights_->pack(job_, weight, box, packed + weights_->offset(box));
    });
    return true;
  }

  void compute(const Operands& operands, const Tile& tile, Scratch& scratch) const {
    using Writes = Chunks::Writes;
    Chunks chunks(job_, input_, tiling_,
                  output_.is_copied() ? Writes::kStaged
                  : streams_          ? Writes::kStreamed
                                      : Writes::kInPlace);
    float* const out = output_.place(tile.out, scratch.output);
    scratch.segments.find(problem(), tile.box, input_.is_padded());
    Tiling passes(size_of(tile.box));
    for (const int dim : {kGroup, kOut}) passes.size[dim] = std::min(pass_[dim], passes.total[dim]);
    constexpr DimSet kPassSet = 1U << kGroup | 1U << kOut;

    chunks.for_each(operands, tile, scratch.input, [&](const Chunks::Chunk& chunk) {
      for (Index index = 0; index < passes.count_over(kPassSet); ++index) {
        Box local;
        passes.place(index, kPassSet, local);
        Box box = chunk.box;
        for (const int dim : {kGroup, kOut}) {
          box[dim] = {box[dim].begin + local[dim].begin, box[dim].begin + local[dim].end};
        }
        if (packs_per_task_) weights_->pack(job_, operands.other, box, scratch.weights);
        kernels::Prefetcher* prefetcher = chunk.prefetcher;
        if (prefetcher == nullptr && job_.fetches_weights()) {
          prefetcher = fetch_next_weights(operands.packed, tile.box, box, scratch.prefetcher);
        }
        const Pass pass{
            .size = size_of(box),
            .in = chunk.in + local[kGroup].begin * input_.step(kGroup),
            .weights = packs_per_task_ ? scratch.weights : operands.packed + weights_->offset(box),
            .out = out + output_.layout().offset(local),
            .epilogue = groups_first(chunk.epilogue.from(problem().channel_of(local)), size_of(box),
                                     scratch),
            .prefetcher = prefetcher};
        scratch.segments.for_each_block(
            [&](const Block& block) { run_pieces(pass, block, scratch); });
      }
    });
    output_.store(size_of(tile.box), out, tile.out);
  }

  // Those of the pass that follows `box`, or of the next chunk's first.
  kernels::Prefetcher* fetch_next_weights(const float* packed, const Box& tile, Box box,
                                          kernels::Prefetcher& prefetcher) const {
    const Extents size = size_of(box);
    const Dim column = axes_.column;
    box[column] = Range{box[column].end, box[column].end + pass_[column]}.within(tile[column]);
    if (box[column].empty()) {
      box[column] =
          Range{tile[column].begin, tile[column].begin + pass_[column]}.within(tile[column]);
      box[kIn] = Range{box[kIn].end, box[kIn].end + size[kIn]}.within({0, problem().in_channels});
    }
    using Axis = kernels::Prefetcher::Axis;
    const auto taps = [&](int dim) { return Axis{problem().axes[dim].taps, weights_->step(dim)}; };
    prefetcher.clear();
    prefetcher.add(
        packed + weights_->offset(box),
        std::array{Axis{strip_width_, 1}, Axis{box[kIn].size(), weights_->step(kIn)}, taps(kWidth),
                   taps(kHeight), taps(kDepth),
                   Axis{ceil_div(box[column].size(), strip_width_), weights_->strip_step()}});
    return prefetcher.pace(output_floats(size) * real(size[kIn]) * problem().phase_taps() *
                           useful_share_ / real(job_.lanes()));
  }

  // Groups in the lanes need the values of each channel dense along the groups.
  kernels::Epilogue groups_first(kernels::Epilogue epilogue, const Extents& size,
                                 Scratch& scratch) const {
    const Index channels = problem().out_channels;
    if (!axes_.lanewise || channels == 1 || epilogue.bias == nullptr) return epilogue;
    kernels::StridedCopy(kernels::FarSide::kSource,
                         {{size[kGroup], channels, 1}, {size[kOut], 1, size[kGroup]}})
        .run(table(), epilogue.bias, scratch.bias);
    epilogue.bias = scratch.bias;
    return epilogue;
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

  void run_pieces(const Pass& pass, const Block& block, Scratch& scratch) const {
    const std::array taps{block[kBatch].taps, block[kDepth].taps, block[kHeight].taps,
                          block[kWidth].taps};
    Pass part = pass;
    Block piece = block;
    for_each_tap_piece(job_, taps, pass.size[kIn], pass.epilogue,
                       [&](const auto& piece_taps, const kernels::Epilogue& epilogue) {
                         for (int dim = kDepth; dim < kPixelDims; ++dim)
                           piece[dim].taps = piece_taps[dim];
                         part.epilogue = epilogue;
                         run_block(part, piece, scratch);
                       });
  }

  void run_block(const Pass& pass, const Block& block, Scratch& scratch) const {
    const Dim outer = axes_.outer;
    kernels::Contract args{.a = pass.in,
                           .a_rows = scratch.pixels.in,
                           .b = pass.weights,
                           .c = pass.out,
                           .c_rows = scratch.pixels.out,
                           .rows = scratch.pixels.list(problem(), block, input_, output_.layout()),
                           .columns = pass.size[axes_.column],
                           .vectors = vectors_,
                           .b_strip = weights_->strip_step(),
                           .repeats = {pass.size[outer], input_.step(outer), weights_->step(outer),
                                       output_.step(outer),
                                       axes_.lanewise ? pass.size[kGroup] : problem().out_channels},
                           .rows_first = terms_ <= kStoreBoundTerms,
                           .epilogue = pass.epilogue,
                           .lanewise = axes_.lanewise,
                           .stream = streams_,
                           .prefetcher = pass.prefetcher};
    list_runs(block, pass.size[kIn], {scratch.runs, {}}).apply_to(args);
    table().contract(args);
  }

 private:
  LaneAxes axes_;
  InputStage input_;
  OutputStage output_;
  double useful_share_ = problem().useful_share();
  Index terms_ = 0;          // In the sum over one chunk.
  bool taps_inner_ = false;  // Runs go along the kernel's width rather than the channels.
  int vectors_ = 1;
  Index strip_width_ = 0;
  Extents pass_{};  // The channels whose weights pass over a tile together.
  std::optional<StripWeights> weights_;
  bool packs_per_task_ = false;
  bool streams_ = false;
};

}  // namespace

// ---- Where it applies

void add_channel_lanes(const Job& job, Schedules& schedules) {
  for_each_lane_choice(job, [&](LaneAxes axes, StageOptions options) {
    schedules.push_back(std::make_unique<ChannelLanes>(job, axes, options));
  });
}

}  // namespace cliffless::conv
