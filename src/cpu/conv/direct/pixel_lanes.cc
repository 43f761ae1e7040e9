// A correlation with neighbouring pixels in the lanes and weights broadcast. It suits
// channels-first tensors and any layer with few output channels.

#include <cmath>

#include "base/text.h"
#include "cpu/conv/direct/chains.h"
#include "cpu/conv/staging/look_ahead.h"
#include "cpu/conv/staging/plane_output.h"
#include "cpu/conv/direct/segments.h"
#include "cpu/conv/staging/weight_copy.h"
#include "cpu/cost/model.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

constexpr double kTileShare = 1;     // Of L2, for a tile's input and output.
constexpr double kStripShare = 0.6;  // Of L1, for the inputs that one strip of pixels reads.
constexpr double kPackCycles = 0.6;  // For each weight.
constexpr double kPhaseCycles = 200;
// Measured: strips of planes miss L1 more than packed operands do. Many planes in place
// are more streams than the prefetcher follows, and may share cache sets.
constexpr double kStripSlowdown = 1.08;
constexpr double kPlanesSlowdown = 1.06;
constexpr double kAliasedPlanesSlowdown = 1.45;
// Weights this close together can be broadcast from where they are.
constexpr Index kNearWeightFloats = 2048;
// Sums this short are bound by their stores, which should then go to a few rows at a time.
constexpr Index kShortSumTerms = 64;
// Enough terms in one sum that adding it to the last one's costs little.
constexpr double kSlideTerms = 64;
// Beyond this many rows, the contract kernel reuses each load as well as sliding does.
constexpr Index kMostSlideChannels = 4;

enum class Kernel : std::uint8_t { kContract, kSlide };

class PixelLanes final : public Schedule {
 public:
  PixelLanes(const Job& job, Kernel kernel, StageOptions options)
      : Schedule(job),
        kernel_(kernel),
        input_(job_, options),
        output_(job_),
        tiling_(job.problem.extents()),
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
    tiling_.shrink(
        kOutputSet,
        [&](const Extents& size) { return footprint(size) <= kTileShare * job.l2_floats(); },
        [&](const Extents& size) { return waste(size); });
    input_.choose_classes(tiling_.size);
    const bool has_chains = kernel != Kernel::kSlide || !input_.is_unfolded(kHeight);
    if (!has_chains || footprint(tiling_.size) + 4 * real(most_runs()) > kMaxStagedFloats / 2) {
      cycles_ = HUGE_VAL;
      return;
    }
    cycles_ = lay_out();
  }

  void share(int workers) override {
    tiling_.share(kOutputSet, workers, 1, [&](const Extents& size) { return waste(size); });
    lay_out();
  }

  Index tasks() const override { return tiling_.count_over(kOutputSet); }
  Index shared_bytes() const override { return bytes_of<Shared>(*this); }
  Index worker_bytes() const override { return bytes_of<Scratch>(*this); }

  std::string describe() const override {
    return text("direct, pixels in lanes",
                kernel_ == Kernel::kSlide ? " sliding down rows, " : ", ", input_.describe(),
                output_.is_staged() ? ", output staged" : "");
  }

  bool run(const Operands& given, const Team& team, Arena arena) const override {
    const Shared shared(*this, arena);
    Operands operands = given;
    if (packs_weights_) {
      copy_weights(job_, team, {given.other, problem().weight}, {shared.weights, weights_.layout});
      operands.other = shared.weights;
    }
    const Index bytes = worker_bytes();
    team.share(tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      Scratch scratch(*this, own);
      for (Index task = 0; queue.claim(task);) run_task(operands, queue, task, scratch);
    });
    return true;
  }

  struct Shared {
    Shared(const PixelLanes& self, Arena& arena)
        : weights(arena.take<float>(self.packs_weights_ ? self.weights_.floats : 0)) {}

    float* weights;
  };

  struct Scratch {
    Scratch(const PixelLanes& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          output(arena.take<float>(self.output_.floats())),
          a_rows(arena.take<Index>(self.most_rows())),
          c_rows(arena.take<Index>(self.most_rows())),
          bias_rows(arena.take<Index>(self.most_rows())),
          runs(arena.take<kernels::Run>(self.most_runs())) {}

    InputStage::Memory input;
    float* output;
    Index* a_rows;
    Index* c_rows;
    Index* bias_rows;
    kernels::Run* runs;
  };

 private:
  // The work on one chunk of channels for one phase, or for a band of phases along the width that
  // read the same inputs. The pointers are at the tile's first channel.
  struct Band {
    Extents size;  // Its pixel dimensions count grid positions.
    std::array<Phase, kPixelDims> taps;
    Index phases;
    const float* in;
    const float* weights;
    const float* bias;
    float* out;
    bool accumulate;
    kernels::Prefetcher* prefetcher;
  };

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
  double waste(const Extents& size) const {
    const double weights = weight_floats(problem(), size);
    return ((input_.traffic_for(size) + weights) * real(tiling_.count(kIn)) + kTaskFloats) /
               output_floats(size) +
           out_contiguity_.slowdown(size) +
           kRowFloats * real(problem().taps()) / real(size[kWidth] * size[kHeight]) +
           kRowFloats / real(size[kWidth]);
  }

  // Chooses what the order of the sums does not depend on, and returns the estimate.
  double lay_out() {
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
    vectors_ = kernels::best_vectors(table(), product(), kernels::kMaxContractVectors);
    return least;
  }

  // How many phases along the width make one band, about.
  Index band_phases() const {
    const Axis& axis = problem().axes[kWidth];
    if (kernel_ == Kernel::kSlide || axis.dilation > 1) return 1;
    const Index bands = 1 + (axis.taps % axis.up != 0) + ((axis.pad + 1) % axis.up != 0);
    return std::max<Index>(axis.up / bands, 1);
  }

  kernels::ProductShape product() const {
    const Extents& size = tiling_.size;
    const double depth = real(size[kIn] * problem().taps()) / real(problem().phases());
    const bool is_aligned =
        input_.is_copied() ? problem().taps() == 1 : problem().in[kIn] % job_.lanes() == 0;
    return {.rows = size[kOut] * band_phases(),
            .columns = output_.flat_length(output_.grid_size(size)),
            .depth = depth,
            .runs = depth / real(taps_inner() ? phase_taps(kWidth) : size[kIn]),
            .unaligned = !is_aligned};
  }

  double compute_cycles() const {
    const Extents grid = output_.grid_size(tiling_.size);
    const double bands = real(problem().phases()) / real(band_phases());
    kernels::ProductShape shape = product();
    if (kernel_ == Kernel::kContract) {
      const int vectors = kernels::best_vectors(table(), shape, kernels::kMaxContractVectors);
      return bands * (kPhaseCycles + real(output_.slices(grid) * grid[kGroup]) *
                                         kernels::contract_cycles(table(), shape, vectors));
    }
    const Axis& height = problem().axes[kHeight];
    const Index chain = ceil_div(height.taps, height.tap_period);
    const Index row_classes = std::min(height.tap_shift, grid[kHeight]);
    shape.rows = ceil_div(grid[kHeight], row_classes);
    shape.runs = shape.depth / real(chain) * real(ceil_div(chain, kernels::kMaxChain));
    const double calls =
        real(grid[kBatch] * grid[kDepth] * grid[kGroup] * grid[kOut] * row_classes);
    return bands * (kPhaseCycles + calls * kernels::slide_cycles(table(), shape));
  }

  double estimate() const {
    const Extents& size = tiling_.size;
    const double chunks = real(problem().in_channels) / real(size[kIn]);
    const double tiles = problem().out_floats() / output_floats(size);
    const double working = job_.working_floats();
    const auto memory = [&](double floats) {
      return kernels::memory_cycles(job_.machine, floats, working);
    };
    const double reading = memory(tiles * chunks * input_.traffic_for(size));
    const double writing = memory(problem().out_floats() * out_contiguity_.slowdown(size));
    double compute =
        tiles * chunks * compute_cycles() * (kernel_ == Kernel::kSlide ? 1 : kStripSlowdown);
    if (!input_.is_copied() && size[kIn] > 8) {
      compute *=
          problem().in[kIn] % (16 * kLineFloats) == 0 ? kAliasedPlanesSlowdown : kPlanesSlowdown;
    }
    const double weights = real(problem().weights());
    kernels::Traffic traffic;
    traffic.add(memory(weights), 0);
    if (packs_weights_) traffic.add(memory(weights), weights * kPackCycles);
    traffic.add(reading, tiles * chunks * input_.copy_cycles());
    traffic.add(writing, output_.is_staged() ? tiles * output_.copy_cycles(size) : 0);
    return traffic.with(compute);
  }

  // How many phases from `first` on read the same inputs through consecutive taps.
  Index band_at(Index first, const Phase& phase) const {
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

  void run_task(const Operands& operands, const TaskQueue& queue, Index task,
                Scratch& scratch) const {
    using Writes = LookAhead::Writes;
    LookAhead look_ahead(job_, input_, tiling_,
                         output_.is_staged() ? Writes::kStaged : Writes::kInPlace);
    Box tile = box_of(tiling_.total);
    tiling_.place(task, kOutputSet, tile);
    float* const target = operands.result + problem().out.offset(tile);
    float* const out = output_.is_staged() ? scratch.output : target;
    const float* const bias =
        operands.bias == nullptr
            ? nullptr
            : operands.bias + tile[kGroup].begin * problem().out_channels + tile[kOut].begin;
    for (Index chunk = 0; chunk < tiling_.count(kIn); ++chunk) {
      tile[kIn] = piece(chunk, tiling_.size[kIn], problem().in_channels);
      Band band{.size = output_.grid_size(size_of(tile)),
                .in = input_.load(operands.in, tile, scratch.input),
                .weights = operands.other + weight_offset(weights_.layout, tile),
                .bias = chunk == 0 ? bias : nullptr,
                .accumulate = chunk > 0,
                .prefetcher = look_ahead.start(operands, queue, task, tile)};
      output_.for_each_row_phase(size_of(tile), [&](const PlaneOutput::RowPhase& rows) {
        for (const int dim : {kDepth, kHeight}) {
          band.taps[dim] = problem().axes[dim].phase(rows.remainder[dim]);
          band.size[dim] = rows.grid[dim];
        }
        const Axis& width = problem().axes[kWidth];
        for (Index phase = 0; phase < std::min(width.up, width.out); phase += band.phases) {
          band.taps[kWidth] = width.phase(phase);
          band.phases = band_at(phase, band.taps[kWidth]);
          band.out = out + rows.offset + phase * output_.phase_step();
          run_pieces(band, scratch);
        }
      });
    }
    if (output_.is_staged()) output_.unstage(size_of(tile), out, target);
  }

  void run_pieces(const Band& band, Scratch& scratch) const {
    Band piece = band;
    for_each_tap_piece(job_, band.taps, band.size[kIn], [&](const auto& taps) {
      piece.taps = taps;
      kernel_ == Kernel::kSlide ? slide(piece, scratch) : contract(piece, scratch);
      piece.accumulate = true;
      piece.bias = nullptr;
    });
  }

  kernels::Run tap_at(int dim, Index tap) const {
    return {tap * weights_.layout[dim], input_.tap_offset(dim, tap)};
  }

  void add_taps(const Band& band, int dim, kernels::RunList& runs) const {
    repeat_taps(runs, problem().axes[dim], band.taps[dim],
                [&](Index tap) { return tap_at(dim, tap); });
  }

  void contract(const Band& band, Scratch& scratch) const {
    kernels::RunList runs(scratch.runs, {});
    if (taps_inner()) add_taps(band, kWidth, runs);
    runs.repeat({band.size[kIn], weights_.layout[kIn], input_.step(kIn)});
    if (!taps_inner()) add_taps(band, kWidth, runs);
    add_taps(band, kHeight, runs);
    add_taps(band, kDepth, runs);

    const auto list_rows = [&](Index* rows, Index phase_step, Index channel_step) {
      rows[0] = 0;
      repeat_offsets(rows, 1, band.phases, phase_step);
      repeat_offsets(rows, band.phases, band.size[kOut], channel_step);
      return rows;
    };
    kernels::Contract args{
        .a_rows = list_rows(scratch.a_rows, -weights_.layout[kWidth], weights_.layout[kOut]),
        .c_rows = list_rows(scratch.c_rows, output_.phase_step(), output_.step(kOut)),
        .rows = band.size[kOut] * band.phases,
        .columns = output_.flat_length(band.size),
        .vectors = vectors_,
        .bias_rows = list_rows(scratch.bias_rows, 0, 1),
        .accumulate = band.accumulate,
        .prefetcher = band.prefetcher};
    runs.apply_to(args);
    args.rows_first = args.length * std::ssize(args.runs) <= kShortSumTerms;
    for (Index group = 0; group < band.size[kGroup]; ++group) {
      args.a = band.weights + group * weights_.layout[kGroup];
      args.bias = band.bias == nullptr ? nullptr : band.bias + group * problem().out_channels;
      output_.for_each_slice(input_, band.size, [&](Index in_offset, Index out_offset) {
        args.b = band.in + group * input_.step(kGroup) + in_offset;
        args.c = band.out + group * output_.step(kGroup) + out_offset;
        table().contract(args);
      });
    }
  }

  // Cuts the taps along the height into chains, and lists those of each length.
  void list_chains(const Band& band, kernels::Run* storage, kernels::Slide& args) const {
    const Axis& height = problem().axes[kHeight];
    const Phase& phase = band.taps[kHeight];
    kernels::Run* next = storage;
    for (int length = 1; length <= kernels::kMaxChain; ++length) {
      kernels::Run* const first = next;
      for_each_chain(height, phase, kernels::kMaxChain, [&](Index tap, int chain) {
        if (chain != length) return;
        const kernels::Run start = tap_at(kHeight, tap);
        for (Index i = 0; i < band.taps[kDepth].taps; ++i) {
          const kernels::Run depth =
              tap_at(kDepth, band.taps[kDepth].first_tap + i * problem().axes[kDepth].tap_step());
          for (Index j = 0; j < band.taps[kWidth].taps; ++j) {
            const kernels::Run width =
                tap_at(kWidth, band.taps[kWidth].first_tap + j * problem().axes[kWidth].tap_step());
            *next++ = {start.a + depth.a + width.a, start.b + depth.b + width.b};
          }
        }
      });
      args.chains[length - 1] = {first, next};
    }
  }

  void slide(const Band& band, Scratch& scratch) const {
    const Axis& height = problem().axes[kHeight];
    // Under dilation, a chain's taps serve rows that are `tap_shift` apart.
    const Index classes = height.tap_shift;
    kernels::Slide args{.in_step = input_.step(kHeight) * classes,
                        .in_channel = input_.step(kIn),
                        .weight_step = weights_.layout[kHeight] * height.tap_period,
                        .weight_channel = weights_.layout[kIn],
                        .channels = band.size[kIn],
                        .out_step = output_.step(kHeight) * classes,
                        .columns = band.size[kWidth],
                        .accumulate = band.accumulate,
                        .prefetcher = band.prefetcher};
    list_chains(band, scratch.runs, args);
    Extents slices = band.size;
    slices[kHeight] = std::min(classes, band.size[kHeight]);
    for (Index group = 0; group < band.size[kGroup]; ++group) {
      Index slice = 0;
      output_.for_each_slice(input_, slices, [&](Index in_offset, Index out_offset) {
        args.rows = ceil_div(band.size[kHeight] - slice++ % slices[kHeight], classes);
        args.in = band.in + group * input_.step(kGroup) + in_offset;
        for (Index channel = 0; channel < band.size[kOut]; ++channel) {
          args.weights =
              band.weights + group * weights_.layout[kGroup] + channel * weights_.layout[kOut];
          args.out =
              band.out + group * output_.step(kGroup) + channel * output_.step(kOut) + out_offset;
          args.bias =
              band.bias == nullptr ? 0 : band.bias[group * problem().out_channels + channel];
          table().slide(args);
        }
      });
    }
  }

  Kernel kernel_;
  InputStage input_;
  PlaneOutput output_;
  Tiling tiling_;  // Its input channels are the chunks that each task sums over.
  Contiguity out_contiguity_;
  bool packs_weights_;

  Buffer weights_;
  int vectors_ = 1;
};

}  // namespace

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
