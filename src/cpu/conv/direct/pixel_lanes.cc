// A correlation with neighbouring pixels in the lanes and weights broadcast. It suits
// channels-first tensors and any layer with few output channels.

#include <cmath>

#include "base/text.h"
#include "cpu/conv/direct/chains.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/conv/staging/chunks.h"
#include "cpu/conv/staging/plane_output.h"
#include "cpu/conv/staging/weight_copy.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::pixel_lanes;

enum class Kernel : std::uint8_t { kContract, kSlide };

class PixelLanes final : public Forward<PixelLanes> {
 public:
  // ---- Tiles

  PixelLanes(const Job& job, Kernel kernel, StageOptions options)
      : Forward(job),
        kernel_(kernel),
        input_(job_, options),
        output_(job_),
        out_contiguity_(job.problem.out, kOutputSet, tiling_.total),
        packs_weights_(problem().in_channels > 1 &&
                       std::abs(problem().weight[kIn]) > 2 * kLineFloats &&
                       problem().weight[kIn] != problem().taps() &&
                       problem().weights() > kNearWeightFloats * problem().groups) {
    for (int dim = kDepth; dim < kPixelDims; ++dim) tiling_.unit[dim] = problem().axes[dim].up;
    tiling_.unit[kWidth] *= kLineFloats;
    tiling_.unit[kOut] = kernel == Kernel::kSlide ? 1 : 12;  // Whole tiles of 2, 3, 4 or 6 rows.
    tiling_.groups_inner = std::abs(problem().in[kGroup]) < std::abs(problem().in[kWidth]);
    tiling_.size[kIn] = chunk_channels();
    shrink(kOutputSet,
           [&](const Extents& size) { return footprint(size) <= kTileShare * job.l2_floats(); });
    input_.choose_classes(tiling_.size);
  }

  bool fits() const override {
    const bool has_chains = kernel_ != Kernel::kSlide || !input_.is_unfolded(kHeight);
    return has_chains && footprint(tiling_.size) + 4 * real(most_runs()) <= kMaxStagedFloats / 2;
  }

  std::string describe() const override {
    return text("direct, pixels in lanes",
                kernel_ == Kernel::kSlide ? " sliding down rows, " : ", ", input_.describe(),
                output_.is_staged() ? ", output staged" : "");
  }

  Index phase_taps(int dim) const {
    return ceil_div(problem().axes[dim].taps, problem().axes[dim].tap_step());
  }

  Index most_rows() const { return tiling_.size[kOut] * problem().axes[kWidth].up; }
  bool taps_inner() const { return phase_taps(kWidth) > tiling_.size[kIn]; }

  Index most_runs() const {
    return phase_taps(kDepth) * phase_taps(kHeight) * phase_taps(kWidth) *
           (taps_inner() ? tiling_.size[kIn] : 1);
  }

  Index chunk_channels() const {
    // Sliding reuses nothing across channels, so it is better off with few, large planes.
    if (kernel_ == Kernel::kSlide && problem().in[kIn] != 1) {
      return even_piece(problem().in_channels,
                        static_cast<Index>(kSlideTerms / problem().phase_taps()) + 1);
    }
    const double lines = real(phase_taps(kDepth) * phase_taps(kHeight)) *
                         real(std::min(problem().axes[kWidth].stride, phase_taps(kWidth))) *
                         (phase_taps(kWidth) > 1 ? 3 : real(2 * job_.lanes()) / kLineFloats);
    const auto fitting = static_cast<Index>(kStripShare * job_.l1_floats() / kLineFloats / lines);
    // Channels-last input is read in whole cache lines.
    const Index unit = problem().in[kIn] == 1 ? kLineFloats : 4;
    return even_piece(problem().in_channels, std::max(fitting, 2 * unit), unit);
  }

  double footprint(const Extents& size) const {
    // A pointwise layer writes each output once, where it belongs.
    const bool keeps_output = problem().taps() > 1 || problem().phases() > 1 ||
                              problem().out[kWidth] != 1 || tiling_.count(kIn) > 1 ||
                              size[kBatch] * size[kDepth] * size[kHeight] > 1;
    return input_.floats_for(size) + output_floats(size) * (keeps_output ? 1 : 0.25) +
           6 * real(size[kOut]);
  }

  // Floats moved per output.
  double waste(const Extents& size) const override {
    const double weights = weight_floats(problem(), size);
    return ((input_.traffic_for(size) + weights) * real(tiling_.count(kIn)) + kTaskFloats) /
               output_floats(size) +
           out_contiguity_.slowdown(size) +
           kRowFloats * real(problem().taps()) / real(size[kWidth] * size[kHeight]) +
           kRowFloats / real(size[kWidth]);
  }

  // Chooses what the order of the sums does not depend on.
  void lay_out() override {
    const Extents& size = tiling_.size;
    input_.lay_out(size);
    weights_ = packs_weights_ ? Buffer()
                                    .add(weight_extents(problem(), tiling_.total),
                                         {kIn, kWidth, kHeight, kDepth})
                                    .spread()
                                    .add(tiling_.total, {kOut, kGroup})
                              : Buffer{problem().weight};
    double least = HUGE_VAL;
    int best = kWidth;
    for (int outermost = kWidth; outermost >= kBatch; --outermost) {
      if (outermost < kWidth && size[outermost] == 1) continue;
      if (!output_.lay_out(input_, tiling_, outermost)) break;
      if (const double cycles = estimate(); cycles < least) {
        least = cycles;
        best = outermost;
      }
      if (kernel_ == Kernel::kSlide) break;
    }
    output_.lay_out(input_, tiling_, best);
    vectors_ = model().best_vectors(product(), kernels::kMaxContractVectors);
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double chunks = real(problem().in_channels) / real(size[kIn]);
    const double tiles = problem().out_floats() / output_floats(size);
    double compute = tiles * chunks * compute_cycles();
    // Strips of planes pass through L1 once. In place they are many streams, which may share sets.
    if (!input_.is_copied() && size[kIn] > 8) {
      const bool is_aliased = problem().in[kIn] % (16 * kLineFloats) == 0;
      compute *= is_aliased ? rates().aliased_planes : rates().streamed * rates().streamed;
    } else if (kernel_ == Kernel::kContract) {
      compute *= rates().streamed;
    }
    const double weights = real(problem().weights());
    const double packed = packs_weights_ ? weights : 0;
    return model().with_traffic(
        compute,
        {{job_.memory_cycles(weights)},
         {job_.memory_cycles(packed), packed / real(job_.lanes()) * rates().copy_transposed},
         input_.traffic(size, tiles * chunks),
         {job_.memory_cycles(problem().out_floats() * out_contiguity_.slowdown(size)),
          output_.is_staged() ? tiles * output_.copy_cycles(size) : 0}});
  }

  // How many phases along the width go together, about.
  Index phases_together() const {
    const Axis& axis = problem().axes[kWidth];
    if (kernel_ == Kernel::kSlide || axis.dilation > 1) return 1;
    const Index phase_groups = 1 + (axis.taps % axis.up != 0) + ((axis.pad + 1) % axis.up != 0);
    return std::max<Index>(axis.up / phase_groups, 1);
  }

  cost::ProductShape product() const {
    const Extents& size = tiling_.size;
    const double depth = real(size[kIn] * problem().taps()) / real(problem().phases());
    const bool is_aligned =
        input_.is_copied() ? problem().taps() == 1 : problem().in[kIn] % job_.lanes() == 0;
    return {.rows = size[kOut] * phases_together(),
            .columns = output_.flat_length(output_.grid_size(size)),
            .depth = depth,
            .runs = depth / real(taps_inner() ? phase_taps(kWidth) : size[kIn]),
            .unaligned = !is_aligned};
  }

  double compute_cycles() const {
    const Extents grid = output_.grid_size(tiling_.size);
    const double phase_groups = real(problem().phases()) / real(phases_together());
    cost::ProductShape shape = product();
    if (kernel_ == Kernel::kContract) {
      const int vectors = model().best_vectors(shape, kernels::kMaxContractVectors);
      return phase_groups * (rates().block + real(output_.slices(grid) * grid[kGroup]) *
                                                 model().contract(shape, vectors));
    }
    const Axis& height = problem().axes[kHeight];
    const Index chain = ceil_div(height.taps, height.tap_period);
    const Index row_classes = std::min(height.tap_shift, grid[kHeight]);
    shape.rows = ceil_div(grid[kHeight], row_classes);
    shape.runs = shape.depth / real(chain) * real(ceil_div(chain, kernels::kMaxChain));
    const double calls =
        real(grid[kBatch] * grid[kDepth] * grid[kGroup] * grid[kOut] * row_classes);
    return phase_groups * (rates().block + calls * model().slide(shape));
  }

  // ---- Run

  struct Scratch {
    Scratch(const PixelLanes& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          output(arena.take<float>(self.output_.floats())),
          a_rows(arena.take<Index>(self.most_rows())),
          c_rows(arena.take<Index>(self.most_rows())),
          row_channels(arena.take<Index>(self.most_rows())),
          runs(arena.take<kernels::Run>(self.most_runs())) {}

    InputStage::Memory input;
    float* output;
    Index* a_rows;
    Index* c_rows;
    Index* row_channels;
    kernels::Run* runs;
  };

  // The work on one chunk of channels for one phase, or for a group of phases along the width that
  // read the same inputs. The pointers are at the tile's first channel.
  struct PhaseGroup {
    Extents size;  // Its pixel dimensions count grid positions.
    std::array<Phase, kPixelDims> taps;
    Index phases;
    const float* in;
    const float* weights;
    float* out;
    kernels::Epilogue epilogue;
    kernels::Prefetcher* prefetcher;
  };

  std::string packing_name() const override { return packs_weights_ ? "planes" : "none"; }
  Index packed_floats() const override { return packs_weights_ ? weights_.floats : 0; }

  Fork packing(int workers) const {
    return packs_weights_ ? weight_copy_fork(job_, workers, problem().weight, weights_.layout)
                          : Fork{};
  }

  bool pack(const float* weight, float* packed, const Team& team, Arena /*arena*/) const override {
    if (packs_weights_) {
      copy_weights(job_, team, {weight, problem().weight}, {packed, weights_.layout});
    }
    return true;
  }

  void compute(const Operands& operands, const Tile& tile, Scratch& scratch) const {
    using Writes = Chunks::Writes;
    Chunks chunks(job_, input_, tiling_, output_.is_staged() ? Writes::kStaged : Writes::kInPlace);
    float* const out = output_.is_staged() ? scratch.output : tile.out;
    const float* const weights = packs_weights_ ? operands.packed : operands.other;
    chunks.for_each(operands, tile, scratch.input, [&](const Chunks::Chunk& chunk) {
      PhaseGroup work{.size = output_.grid_size(size_of(chunk.box)),
                      .in = chunk.in,
                      .weights = weights + weight_offset(weights_.layout, chunk.box),
                      .epilogue = chunk.epilogue,
                      .prefetcher = chunk.prefetcher};
      output_.for_each_row_phase(size_of(chunk.box), [&](const PlaneOutput::RowPhase& rows) {
        for (const int dim : {kDepth, kHeight}) {
          work.taps[dim] = problem().axes[dim].phase(rows.remainder[dim]);
          work.size[dim] = rows.grid[dim];
        }
        const Axis& width = problem().axes[kWidth];
        for (Index phase = 0; phase < std::min(width.up, width.out); phase += work.phases) {
          work.taps[kWidth] = width.phase(phase);
          work.phases = phases_at(phase, work.taps[kWidth]);
          work.out = out + rows.offset + phase * output_.phase_step();
          run_pieces(work, scratch);
        }
      });
    });
    if (output_.is_staged()) output_.unstage(size_of(tile.box), out, tile.out);
  }

  // How many phases from `first` on read the same inputs through consecutive taps.
  Index phases_at(Index first, const Phase& phase) const {
    const Axis& axis = problem().axes[kWidth];
    if (kernel_ == Kernel::kSlide || axis.dilation > 1) return 1;
    Index end = first + 1;
    for (; end < std::min(axis.up, axis.out); ++end) {
      const Phase next = axis.phase(end);
      if (next.taps != phase.taps) break;
      if (next.taps > 0 && next.first_tap != phase.first_tap - (end - first)) break;
      if (axis.origin(next.first_tap) != axis.origin(phase.first_tap)) break;
    }
    return end - first;
  }

  void run_pieces(const PhaseGroup& work, Scratch& scratch) const {
    PhaseGroup piece = work;
    for_each_tap_piece(job_, work.taps, work.size[kIn], work.epilogue,
                       [&](const auto& taps, const kernels::Epilogue& epilogue) {
                         piece.taps = taps;
                         piece.epilogue = epilogue;
                         kernel_ == Kernel::kSlide ? slide(piece, scratch)
                                                   : contract(piece, scratch);
                       });
  }

  kernels::Run tap_at(int dim, Index tap) const {
    return {tap * weights_.layout[dim], input_.tap_offset(dim, tap)};
  }

  void add_taps(const PhaseGroup& work, int dim, kernels::RunList& runs) const {
    repeat_taps(runs, problem().axes[dim], work.taps[dim],
                [&](Index tap) { return tap_at(dim, tap); });
  }

  void contract(const PhaseGroup& work, Scratch& scratch) const {
    kernels::RunList runs(scratch.runs, {});
    if (taps_inner()) add_taps(work, kWidth, runs);
    runs.repeat({work.size[kIn], weights_.layout[kIn], input_.step(kIn)});
    if (!taps_inner()) add_taps(work, kWidth, runs);
    add_taps(work, kHeight, runs);
    add_taps(work, kDepth, runs);

    const auto list_rows = [&](Index* rows, Index phase_step, Index channel_step) {
      rows[0] = 0;
      repeat_offsets(rows, 1, work.phases, phase_step);
      repeat_offsets(rows, work.phases, work.size[kOut], channel_step);
      return rows;
    };
    kernels::Contract args{
        .a_rows = list_rows(scratch.a_rows, -weights_.layout[kWidth], weights_.layout[kOut]),
        .c_rows = list_rows(scratch.c_rows, output_.phase_step(), output_.step(kOut)),
        .rows = work.size[kOut] * work.phases,
        .columns = output_.flat_length(work.size),
        .vectors = vectors_,
        .row_channels = list_rows(scratch.row_channels, 0, 1),
        .prefetcher = work.prefetcher};
    runs.apply_to(args);
    args.rows_first = args.length * std::ssize(args.runs) <= kShortSumTerms;
    for (Index group = 0; group < work.size[kGroup]; ++group) {
      args.a = work.weights + group * weights_.layout[kGroup];
      args.epilogue = work.epilogue.from(group * problem().out_channels);
      output_.for_each_slice(input_, work.size, [&](Index in_offset, Index out_offset) {
        args.b = work.in + group * input_.step(kGroup) + in_offset;
        args.c = work.out + group * output_.step(kGroup) + out_offset;
        table().contract(args);
      });
    }
  }

  // Cuts the taps along the height into chains, and lists those of each length.
  void list_chains(const PhaseGroup& work, kernels::Run* storage, kernels::Slide& args) const {
    const Axis& height = problem().axes[kHeight];
    const Phase& phase = work.taps[kHeight];
    kernels::Run* next = storage;
    for (int length = 1; length <= kernels::kMaxChain; ++length) {
      kernels::Run* const first = next;
      for_each_chain(height, phase, kernels::kMaxChain, [&](Index tap, int chain) {
        if (chain != length) return;
        const kernels::Run start = tap_at(kHeight, tap);
        for (Index i = 0; i < work.taps[kDepth].taps; ++i) {
          const kernels::Run depth =
              tap_at(kDepth, work.taps[kDepth].first_tap + i * problem().axes[kDepth].tap_step());
          for (Index j = 0; j < work.taps[kWidth].taps; ++j) {
            const kernels::Run width =
                tap_at(kWidth, work.taps[kWidth].first_tap + j * problem().axes[kWidth].tap_step());
            *next++ = {start.a + depth.a + width.a, start.b + depth.b + width.b};
          }
        }
      });
      args.chains[length - 1] = {first, next};
    }
  }

  void slide(const PhaseGroup& work, Scratch& scratch) const {
    const Axis& height = problem().axes[kHeight];
    // Under dilation, a chain's taps serve rows that are `tap_shift` apart.
    const Index classes = height.tap_shift;
    kernels::Slide args{.in_step = input_.step(kHeight) * classes,
                        .in_channel = input_.step(kIn),
                        .weight_step = weights_.layout[kHeight] * height.tap_period,
                        .weight_channel = weights_.layout[kIn],
                        .channels = work.size[kIn],
                        .out_step = output_.step(kHeight) * classes,
                        .columns = work.size[kWidth],
                        .prefetcher = work.prefetcher};
    list_chains(work, scratch.runs, args);
    Extents slices = work.size;
    slices[kHeight] = std::min(classes, work.size[kHeight]);
    for (Index group = 0; group < work.size[kGroup]; ++group) {
      Index slice = 0;
      output_.for_each_slice(input_, slices, [&](Index in_offset, Index out_offset) {
        args.rows = ceil_div(work.size[kHeight] - slice++ % slices[kHeight], classes);
        args.in = work.in + group * input_.step(kGroup) + in_offset;
        for (Index channel = 0; channel < work.size[kOut]; ++channel) {
          args.weights =
              work.weights + group * weights_.layout[kGroup] + channel * weights_.layout[kOut];
          args.out =
              work.out + group * output_.step(kGroup) + channel * output_.step(kOut) + out_offset;
          args.epilogue = work.epilogue.from(group * problem().out_channels + channel);
          table().slide(args);
        }
      });
    }
  }

 private:
  Kernel kernel_;
  InputStage input_;
  PlaneOutput output_;
  Contiguity out_contiguity_;
  bool packs_weights_;
  Buffer weights_;
  int vectors_ = 1;
};

}  // namespace

// ---- Where it applies

void add_pixel_lanes(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  const auto add = [&](Kernel kernel, StageOptions options) {
    schedules.push_back(std::make_unique<PixelLanes>(job, kernel, options));
  };
  const Axis& width = problem.axes[kWidth];
  const Axis& height = problem.axes[kHeight];
  const bool is_padded = problem.is_padded();
  if (!is_padded && width.stride == 1 && problem.in[kWidth] == 1) add(Kernel::kContract, {});
  add(Kernel::kContract, {Arrangement::kPlanes, is_padded});
  if (width.taps > width.tap_period && width.up == 1 && height.out > 1) {
    add(Kernel::kContract, {Arrangement::kPlanes, is_padded, true});
  }
  if (problem.out_channels <= kMostSlideChannels && height.taps > height.tap_period) {
    add(Kernel::kSlide, {Arrangement::kPlanes, is_padded});
  }
}

}  // namespace cliffless::conv
