// A correlation by Winograd's transform, fused: each task transforms a block of tiles, multiplies
// them point by point with the transformed weights, and transforms the products back. Outputs
// that the transform would blur are then computed again, directly.

#include <cmath>

#include "base/text.h"
#include "cpu/conv/driver.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/conv/winograd/guard.h"
#include "cpu/conv/winograd/patch.h"
#include "cpu/conv/winograd/tiles.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::winograd;

// The transform magnifies the rounding of a sum, so longer ones than this are cut.
constexpr Index kSumTerms = 512;

class Winograd final : public Forward<Winograd> {
 public:
  // ---- Tiles

  Winograd(const Job& job, const kernels::WinogradKernels& kernels, bool own_weights)
      : Forward(job),
        kernels_(kernels),
        tiles_(problem(), kernels),
        input_(job_, winograd_staging(problem())),
        output_(job_, problem().out[kOut] != 1),
        own_weights_(own_weights) {
    const Index columns = round_up(problem().out_channels, job.lanes());
    const Index rows = std::min(tiles_.output_tiles(tiling_.total), kMostTiles);
    vectors_ =
        model().best_vectors({.rows = rows, .columns = columns, .depth = 64, .packed = true}, 4);
    strips_ = {problem().out_channels, vectors_ * job.lanes(), job.lanes()};
    pass_strips_ = own_weights ? 1 : std::max<Index>(kPassChannels / strips_.width, 1);
    tiling_.total[kOut] = tiling_.size[kOut] = strips_.count();
    tiling_.size[kGroup] = 1;
    tiling_.groups_inner = !input_.is_copied();
    for (const int dim : {kHeight, kWidth}) tiling_.unit[dim] = tiles_.cell(dim);
    shrink(kPixelSet, [&](const Extents& size) {
      const double floats = footprint(size);
      return floats <= kTileShare * job.l2_floats() ||
             (floats <= kMaxStagedFloats * 0.75 &&
              tiles_.output_tiles(size) <= (own_weights ? kMostOwnTiles : kMostTiles));
    });
    input_.choose_classes(tiling_.size);
  }

  bool fits() const override { return footprint(tiling_.size) <= kMaxStagedFloats * 0.75; }
  bool is_direct() const override { return false; }
  bool needs_fallback() const override { return true; }

  std::string describe() const override {
    return text(tiles_.describe(), ", output channels in lanes, ", input_.describe(),
                output_.is_copied() ? ", output staged" : "",
                own_weights_ ? ", weights transformed as they are used" : "");
  }

  Box channels_of(Box box) const {
    box[kOut] = strips_.channels_of(box[kOut]);
    return box;
  }

  const Axis& depth() const { return problem().axes[kDepth]; }
  Index points() const { return tiles_.points(); }
  Index most_tiles() const { return tiles_.output_tiles(tiling_.size); }
  Index all_strips() const { return ceil_div(problem().out_channels, strips_.width); }
  Index chunk_channels() const { return even_piece(problem().in_channels, kWeightChunk); }
  Index chunks_of(Index channels) const {
    return depth().taps * ceil_div(problem().in_channels, channels);
  }
  Index pass_width() const { return round_up(strips_.most(pass_strips_), job_.lanes()); }

  Extents with_channels(Extents size) const {
    size[kOut] = strips_.most(size[kOut]);
    return size;
  }

  double footprint(const Extents& size) const {
    const double staged = (input_.is_copied() ? input_.floats_for(size) : 0) +
                          (output_.is_copied() ? real(pixels_of(size)) * real(pass_width()) : 0);
    return staged + real(points()) * (real(tiles_.input_tiles(size)) * real(problem().in_channels) +
                                      real(tiles_.output_tiles(size)) * real(pass_width()));
  }

  // Floats moved per output.
  double waste(const Extents& tile) const override {
    const Extents size = with_channels(tile);
    const double transformed = real(tiles_.input_tiles(size)) * 3 +
                               real(size[kOut] * depth().taps) * (own_weights_ ? 3 : 1);
    return (input_.traffic_for(size) + real(points() * size[kIn]) * transformed + 2 * kTaskFloats) /
               (real(pixels_of(size)) * real(size[kOut])) +
           output_.slowdown(size);
  }

  void lay_out() override {
    Extents size = with_channels(tiling_.size);
    input_.lay_out(size);
    inputs_ = {tiles_.points_and_peak(), tiles_.input_tiles(size),
               Buffer{.floats = round_up(size[kIn], job_.lanes())}.spread().floats};
    products_ = {points(), tiles_.output_tiles(size), pass_width()};
    weights_ = own_weights_
                   ? PointBuffer(points(), 1, chunk_channels() * strips_.width)
                   : PointBuffer(points(), all_strips(), depth().taps * size[kIn] * strips_.width);
    size[kOut] = pass_width();
    output_.lay_out(channels_last_buffer(size, kOut, kGroup));
    const Extents taps{1, 1, kernels_.taps, kernels_.taps, 1, strips_.width, chunk_channels()};
    taps_ = Buffer().add(taps, {kOut, kIn}).spread().add(taps, {kWidth, kHeight});
  }

  // ---- Cost

  double estimate() const override {
    const Extents size = with_channels(tiling_.size);
    const double lanes = real(job_.lanes());
    const Index tiles = tiles_.output_tiles(size);
    const double blocks =
        real(problem().groups) * real(tiles_.output_tiles(tiling_.total)) / real(tiles);
    const Index columns = round_up(size[kOut], job_.lanes());
    const double sums = own_weights_ ? real(chunks_of(chunk_channels())) : 1;
    const cost::ProductShape shape{.rows = tiles,
                                   .columns = columns,
                                   .depth = real(depth().taps * size[kIn]) / sums,
                                   .packed = true};
    const double products = real(points()) * sums * model().contract(shape, vectors_);
    const int side = kernels_.points();
    const double transforms =
        real(tiles_.input_tiles(size) * ceil_div(size[kIn], job_.lanes())) *
            model().winograd(side, side) +
        real(tiles * columns) / lanes * model().winograd(kernels_.outputs, side);

    const cost::Traffic traffic = input_.traffic(size, 1) + output_.stores(size, 1);
    const double block =
        model().overlapped(products, own_weights_ ? 0 : weight_memory()) +
        model().overlapped(transforms + traffic.copy_cycles, traffic.memory_cycles);
    const Index transforms_done = own_weights_ ? tiling_.count_over(kPixelSet) : 1;
    return handicap() * (blocks * block + real(transforms_done) * transform_cycles());
  }

  // Of moving one tile's transformed weights.
  double weight_memory() const {
    const Index columns = round_up(strips_.most(tiling_.size[kOut]), job_.lanes());
    const double floats = real(points() * depth().taps * problem().in_channels) * real(columns);
    return model().memory(floats, floats * 2);
  }

  // Of transforming all weights once.
  double transform_cycles() const {
    const Index vectors = ceil_div(problem().out_channels, job_.lanes());
    const double arithmetic = real(all_strips() * chunks_of(chunk_channels())) *
                                  model().copy(taps_copy(strips_.width, chunk_channels())) +
                              real(depth().taps * problem().in_channels) * real(vectors) *
                                  model().winograd(kernels_.taps, kernels_.points());
    const double memory = job_.memory_cycles(real(problem().weights() / problem().groups)) +
                          (own_weights_ ? 0 : 2 * weight_memory());
    return real(problem().groups) * model().overlapped(arithmetic, memory);
  }

  // Cells of dilated tiles cannot be cut, and may be too few to share out.
  double handicap() const {
    Tiling finest = tiling_;
    finest.size = finest.unit;
    const bool is_dilated =
        tiles_.cell(kHeight) * tiles_.cell(kWidth) > Index{kernels_.outputs} * kernels_.outputs;
    const bool has_few_tasks = is_dilated && !fills_a_server(finest.count_over(kOutputSet));
    return blocking::common::kWinogradHandicap * (has_few_tasks ? kFewTasksHandicap : 1);
  }

  // ---- Run

  struct Scratch {
    Scratch(const Winograd& self, Arena& arena)
        : input{arena.take<float>(self.input_.floats())},
          output(arena.take<float>(self.output_.floats())),
          inputs(arena.take<float>(self.inputs_.floats)),
          products(arena.take<float>(self.products_.floats)),
          taps(arena.take<float>(self.taps_.floats)),
          weights(arena.take<float>(self.own_weights_ ? self.weights_.floats : 0)),
          input_tiles(
              arena.take<kernels::WinogradTile>(self.tiles_.input_tiles(self.tiling_.size))),
          output_tiles(arena.take<kernels::WinogradTile>(self.most_tiles())),
          a_rows(arena.take<Index>(self.most_tiles())),
          c_rows(arena.take<Index>(self.most_tiles())),
          runs(arena.take<kernels::Run>(self.depth().taps)),
          faint(arena.take<kernels::FaintOutputs>(self.most_tiles())),
          patch(self.table(), pixels_of(self.tiling_.size), arena) {}

    InputStage::Memory input;
    float* output;
    float* inputs;
    float* products;
    float* taps;
    float* weights;
    kernels::WinogradTile* input_tiles;
    kernels::WinogradTile* output_tiles;
    Index* a_rows;
    Index* c_rows;
    kernels::Run* runs;
    kernels::FaintOutputs* faint;
    WinogradPatch patch;
  };

  // The weights of a strip that are transformed together.
  struct Chunk {
    Index depth_tap;
    Range channels;
  };

  // The two ends of one pass over a block of tiles.
  struct Transforms {
    kernels::WinogradTransform input;
    kernels::WinogradTransform output;
  };

  std::string packing_name() const override {
    return text(tiles_.describe(), ' ', own_weights_ ? 0 : strips_.width);
  }

  Index packed_floats() const override {
    return own_weights_ ? 0 : problem().groups * weights_.floats;
  }

  // Smaller chunks than a tile's, if the workers need more tasks.
  Index channels_to_pack(int workers) const {
    const Index strips = problem().groups * all_strips() * depth().taps;
    const Index parts = workers == 1 ? 1 : ceil_div(Index{4} * workers, strips);
    const Index channels = std::max(problem().in_channels / parts, kLeastWeightChunk);
    return even_piece(problem().in_channels, std::min(channels, chunk_channels()));
  }

  Fork packing(int workers) const {
    if (own_weights_) return {};
    workers = job_.workers_for(workers, transform_cycles());
    const Index tasks = problem().groups * all_strips() * chunks_of(channels_to_pack(workers));
    return Fork::even(workers, tasks, transform_cycles());
  }

  bool pack(const float* weight, float* packed, const Team& team, Arena arena) const override {
    if (!weights_suit_winograd(problem(), weight)) return false;
    if (own_weights_) return true;
    const Team packers = job_.team_for(team, transform_cycles());
    const Index channels = channels_to_pack(packers.workers());
    const Index chunks = chunks_of(channels);
    const Index count = problem().groups * all_strips() * chunks;
    for_each_task(*this, count, packers, arena, [&](Task task, Scratch& scratch) {
      const Index group = task.index / chunks / all_strips();
      const Index strip = task.index / chunks % all_strips();
      const Chunk chunk{task.index % depth().taps,
                        piece(task.index % chunks / depth().taps, channels, problem().in_channels)};
      const Index row = chunk.depth_tap * problem().in_channels + chunk.channels.begin;
      float* const to = packed + group * weights_.floats + strip * weights_.tile_step;
      transform_weights(weight + group * problem().weight[kGroup], strip, chunk,
                        to + row * strips_.width, scratch);
    });
    return true;
  }

  void compute(const Operands& operands, const Tile& tile, Scratch& scratch) const {
    Box box = tile.box;
    Transforms ends{.input = {.from = input_.load(operands.in, box, scratch.input),
                              .to = scratch.inputs,
                              .point_step = inputs_.point_step,
                              .tile_step = inputs_.tile_step,
                              .channels = problem().in_channels},
                    .output = {.from = scratch.products,
                               .point_step = products_.point_step,
                               .tile_step = products_.tile_step}};
    kernels::WinogradTransform& output = ends.output;
    tiles_.list_inputs(input_, box, scratch.input_tiles, ends.input);
    tiles_.list_outputs(output_.layout(), size_of(box), scratch.output_tiles, output);
    kernels_.input(ends.input);
    const bool has_faint = find_faint(ends.input, size_of(box), scratch);

    const kernels::Contract rows = list_rows(size_of(box), scratch);
    const Range all = tile.box[kOut];
    const Range strips{all.begin / strips_.width,
                       std::min(ceil_div(all.end, strips_.width), strips_.count())};
    for (Index first = strips.begin; first < strips.end; first += pass_strips_) {
      box[kOut] = strips_.channels_of({first, std::min(first + pass_strips_, strips.end)});
      multiply(operands, box, rows, scratch);
      const Index skipped = box[kOut].begin - all.begin;
      float* const target = tile.out + skipped * problem().out[kOut];
      output.to = output_.place(target, scratch.output);
      output.channels = box[kOut].size();
      output.epilogue = tile.epilogue.from(skipped);
      const bool is_finite = kernels_.output(output);
      if (has_faint || !is_finite) patch(operands, box, ends, is_finite, scratch);
      output_.store(size_of(box), scratch.output, target);
    }
  }

  kernels::StridedCopy taps_copy(Index columns, Index channels) const {
    return tile_copy(kernels::FarSide::kSource, kWeightTensorSet,
                     {1, 1, kernels_.taps, kernels_.taps, 1, columns, channels}, problem().weight,
                     taps_.layout);
  }

  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const Index channels = problem().in_channels;
    const Index chunk = chunk_channels();
    for (Index first = 0; first < channels; first += chunk) {
      for (Index tap = 0; tap < depth().taps; ++tap) {
        visit(Chunk{tap, {first, std::min(first + chunk, channels)}});
      }
    }
  }

  void pack_taps(const float* group, Index strip, const Chunk& chunk, Scratch& scratch) const {
    const Layout& layout = problem().weight;
    const Range columns = piece(strip, strips_.width, problem().out_channels);
    taps_copy(columns.size(), chunk.channels.size())
        .run(table(),
             group + columns.begin * layout[kOut] + chunk.depth_tap * layout[kDepth] +
                 chunk.channels.begin * layout[kIn],
             scratch.taps);
  }

  // Columns that a last strip lacks are computed from stale values, and never used.
  void transform_weights(const float* group, Index strip, const Chunk& chunk, float* to,
                         Scratch& scratch) const {
    pack_taps(group, strip, chunk, scratch);
    kernels_.weight({.from = scratch.taps,
                     .to = to,
                     .tiles = {&kWholeTile, 1},
                     .row_step = taps_.layout[kHeight],
                     .column_step = taps_.layout[kWidth],
                     .point_step = weights_.point_step,
                     .channels = chunk.channels.size() * strips_.width});
  }

  // A row for each output tile.
  kernels::Contract list_rows(const Extents& size, Scratch& scratch) const {
    const Index per_image = size[kDepth] * tiles_.per_slice(size);
    const Index image_step = tiles_.input_slices(size) * tiles_.per_slice(size) * inputs_.tile_step;
    scratch.a_rows[0] = scratch.c_rows[0] = 0;
    repeat_offsets(scratch.a_rows, 1, per_image, inputs_.tile_step);
    repeat_offsets(scratch.a_rows, per_image, size[kBatch], image_step);
    repeat_offsets(scratch.c_rows, 1, per_image * size[kBatch], products_.tile_step);
    return {.a_rows = scratch.a_rows,
            .c_rows = scratch.c_rows,
            .rows = per_image * size[kBatch],
            .vectors = vectors_,
            .b_strip = weights_.tile_step};
  }

  void multiply_points(kernels::Contract args) const {
    for (Index point = 0; point < points(); ++point) {
      table().contract(args);
      args.a += inputs_.point_step;
      args.b += weights_.point_step;
      args.c += products_.point_step;
    }
  }

  // Fills the products for the output channels of `box`.
  void multiply(const Operands& operands, const Box& box, kernels::Contract args,
                Scratch& scratch) const {
    const Index depth_step = depth().dilation * tiles_.per_slice(size_of(box)) * inputs_.tile_step;
    const Index group = box[kGroup].begin;
    const Range strips{box[kOut].begin / strips_.width, ceil_div(box[kOut].end, strips_.width)};
    if (!own_weights_) {
      const Index channels = problem().in_channels;
      const Index chunk = even_piece(channels, kSumTerms / depth().taps);
      args.c = scratch.products;
      args.columns = round_up(box[kOut].size(), job_.lanes());
      for (Index first = 0; first < channels; first += chunk) {
        kernels::RunList runs(scratch.runs, {std::min(chunk, channels - first), 1, strips_.width});
        runs.repeat({depth().taps, depth_step, channels * strips_.width});
        runs.apply_to(args);
        args.a = scratch.inputs + first;
        args.b = operands.packed + group * weights_.floats + strips.begin * weights_.tile_step +
                 first * strips_.width;
        args.epilogue.accumulate = first > 0;
        multiply_points(args);
      }
      return;
    }
    args.b = scratch.weights;
    for (Index strip = strips.begin; strip < strips.end; ++strip) {
      args.c = scratch.products + (strip - strips.begin) * strips_.width;
      args.columns = round_up(piece(strip, strips_.width, box[kOut].end).size(), job_.lanes());
      args.epilogue.accumulate = false;
      for_each_chunk([&](const Chunk& chunk) {
        transform_weights(operands.other + group * problem().weight[kGroup], strip, chunk,
                          scratch.weights, scratch);
        kernels::RunList(scratch.runs, {chunk.channels.size(), 1, strips_.width}).apply_to(args);
        args.a = scratch.inputs + chunk.depth_tap * depth_step + chunk.channels.begin;
        multiply_points(args);
        args.epilogue.accumulate = true;
      });
    }
  }

  // Fills scratch.faint, and returns whether it lists any output.
  bool find_faint(const kernels::WinogradTransform& input, const Extents& size,
                  Scratch& scratch) const {
    const Index per_slice = tiles_.per_slice(size);
    const Index outputs = size[kDepth] * per_slice;
    const Index inputs = tiles_.input_slices(size) * per_slice;
    kernels::FaintSearch search{.input = input,
                                .slices = depth().taps,
                                .slice_tiles = depth().dilation * per_slice,
                                .least_share = kLeastShareOfPeak};
    bool found = false;
    for (Index image = 0; image < size[kBatch]; ++image) {
      search.input.tiles = input.tiles.subspan(image * inputs, inputs);
      search.input.to = input.to + image * inputs * input.tile_step;
      search.outputs = {scratch.output_tiles + image * outputs, static_cast<std::size_t>(outputs)};
      search.faint = scratch.faint + image * outputs;
      found |= kernels_.find_faint(search);
    }
    return found;
  }

  // Lists the faint outputs, and all those of any tile with a result that is not finite.
  void list_patch(const Transforms& ends, const Extents& size, bool is_finite,
                  Scratch& scratch) const {
    const Index per_slice = tiles_.per_slice(size);
    const Index per_image = size[kDepth] * per_slice;
    scratch.patch.start(ends.input, ends.output);
    kernels::WinogradTransform one = ends.output;
    for (Index tile = 0; tile < std::ssize(ends.output.tiles); ++tile, one.from += one.tile_step) {
      one.tiles = ends.output.tiles.subspan(tile, 1);
      const kernels::FaintOutputs faint = is_finite || kernels_.output(one)
                                              ? scratch.faint[tile]
                                              : kernels::FaintOutputs{pixels_in(one.tiles[0])};
      if (faint.all == 0) continue;
      scratch.patch.add(tile + tile / per_image * depth().halo() * per_slice, one.tiles[0], faint);
    }
  }

  // Strips are judged one by one, since threads may share them out in any way.
  void patch(const Operands& operands, const Box& box, const Transforms& pass, bool is_finite,
             Scratch& scratch) const {
    const float* const group = operands.other + box[kGroup].begin * problem().weight[kGroup];
    const Index slice_tiles = depth().dilation * tiles_.per_slice(size_of(box));
    for (Index first = box[kOut].begin; first < box[kOut].end;) {
      const Index index = first / strips_.width;
      const Range channels = strips_.channels_of({index, index + 1});
      const Index skipped = first - box[kOut].begin;
      Transforms ends = pass;
      ends.output.from += skipped;
      ends.output.to += skipped;
      ends.output.channels = channels.size();
      ends.output.epilogue = ends.output.epilogue.from(skipped);
      list_patch(ends, size_of(box), is_finite, scratch);
      scratch.patch.clear_sums();
      for (; first < channels.end && scratch.patch.has_sums(); first += strips_.width) {
        const Range columns{first - channels.begin,
                            std::min(first + strips_.width, channels.end) - channels.begin};
        for_each_chunk([&](const Chunk& chunk) {
          pack_taps(group, first / strips_.width, chunk, scratch);
          scratch.patch.sum({.weights = scratch.taps,
                             .layout = taps_.layout,
                             .taps = kernels_.taps,
                             .first_tile = chunk.depth_tap * slice_tiles,
                             .channels = chunk.channels,
                             .columns = columns});
        });
      }
      scratch.patch.finish();
      first = channels.end;
    }
  }

 private:
  const kernels::WinogradKernels& kernels_;
  WinogradTiles tiles_;
  InputStage input_;
  OutputStage output_;
  bool own_weights_;  // Each task transforms the weights that it uses, instead of sharing them.
  int vectors_ = 1;
  ChannelPieces strips_{};  // The tiling's output channels count these.
  Index pass_strips_ = 1;
  PointBuffer inputs_;
  PointBuffer products_;
  PointBuffer weights_;  // Its tiles are strips.
  Buffer taps_;          // One chunk of weights before its transform.
};

}  // namespace

// ---- Where it applies

void add_winograd(const Job& job, Schedules& schedules) {
  for_each_winograd(job, [&](const kernels::WinogradKernels& kernels) {
    schedules.push_back(std::make_unique<Winograd>(job, kernels, false));
    const Index tiles = WinogradTiles(job.problem, kernels).output_tiles(job.problem.extents());
    if (tiles <= 4 * kMostOwnTiles)
      schedules.push_back(std::make_unique<Winograd>(job, kernels, true));
  });
}

}  // namespace cliffless::conv
