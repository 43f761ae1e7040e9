// A weight gradient by Winograd's transform. Products of transformed inputs and gradients are
// summed over tiles point by point, and each task transforms its sums back once. A channel
// whose gradient is faint beside the products that went into it is then summed again, directly.
//
// Tasks transform their own operands. Many workers would so repeat each other's transforms, and
// then do them once, beforehand. That changes no sum.

#include <cmath>
#include <cstring>

#include "base/text.h"
#include "cpu/conv/grad/weight_grad.h"
#include "cpu/conv/staging/output_stage.h"
#include "cpu/conv/winograd/guard.h"
#include "cpu/conv/winograd/tiles.h"
#include "cpu/kernels/run_list.h"

namespace cliffless::conv {
namespace {

using namespace blocking::winograd_grad;

// Tiles that are all alike add up their rounding errors, each at most this share of its product.
constexpr double kErrorPerTile = 1e-6;

class WinogradGrad final : public WeightGrad<WinogradGrad> {
 public:
  // ---- Tiles

  WinogradGrad(const Job& job, const kernels::WinogradKernels& kernels)
      : WeightGrad(job),
        kernels_(kernels),
        tiles_(problem(), kernels),
        input_(job_, winograd_staging(problem())),
        grad_(job_, problem().out[kOut] != 1) {
    const Extents extents = tiling_.total;
    vectors_ =
        model().best_vectors({.rows = extents[kIn], .columns = extents[kOut], .depth = 64}, 4);
    rows_ = {extents[kIn], job.lanes(), job.lanes()};
    columns_ = {extents[kOut], job.lanes(), job.lanes()};
    tiling_.total[kIn] = rows_.count();
    tiling_.total[kOut] = columns_.count();
    tiling_.unit[kIn] = ceil_div(kLineFloats, job.lanes());
    tiling_.unit[kOut] = vectors_;
    for (const int dim : {kIn, kOut}) {
      tiling_.fine_unit[dim] = 1;
      tiling_.size[dim] =
          even_piece(tiling_.total[dim], kMostChannels / job.lanes(), tiling_.unit[dim]);
    }
    tiling_.size[kGroup] = 1;
    tiling_.waste_weight = kWasteWeight;
    for (const int dim : {kHeight, kWidth}) tiling_.unit[dim] = tiles_.cell(dim);
    shrink(kPixelSet, [&](const Extents& size) { return tiles_.output_tiles(size) <= kMostTiles; });
    shrink(kWeightSet,
           [&](const Extents& size) { return footprint(size) <= kMaxStagedFloats * 0.75; });
    if (!fits()) return;
    const double products = real(tiles_.output_tiles(extents)) * real(points()) * channel_pairs();
    choose_splits({.work = model().arithmetic(products), .per_split = finishing_cycles()},
                  kMostTiles / 4 * kernels.outputs * kernels.outputs,
                  Buffer().add(weight_extents(problem(), extents),
                               {kOut, kIn, kDepth, kWidth, kHeight, kGroup}));
    input_.choose_classes(tiling_.size);
  }

  bool fits() const override { return footprint(tiling_.size) <= kMaxStagedFloats * 0.75; }
  bool is_direct() const override { return false; }
  bool needs_fallback() const override { return true; }

  std::string describe() const override {
    return text(tiles_.describe(), ", output channels in lanes, ", input_.describe(),
                grad_.is_copied() ? ", gradient staged" : "",
                transforms_first_ ? ", transformed first" : "", describe_splits());
  }

  void share(int workers) override {
    cycles_ = estimate();
    const double transformed = real(tiles_.input_tiles(tiling_.total)) *
                               real(tiles_.points_and_peak()) * real(all_channels());
    transforms_first_ = workers > kMostRepeats * tasks() && transformed <= workers * kSharedFloats;
    WeightGrad::share(workers);
    for (const Dim dim : {kIn, kOut}) {
      Job one = job_;
      one.least_splits = 1;
      Correlation& problem = one.problem;
      problem.groups = (dim == kIn ? problem.in_channels : problem.out_channels) = 1;
      for (Layout* layout : {&problem.in, &problem.out, &problem.weight}) {
        layout->step[kGroup] = layout->step[dim] = 0;
      }
      one_channel_[dim - kOut] = exact_weight_grad(one);
      one_channel(dim).share(std::min(model().useful_workers(one_channel_cycles(dim)), workers));
    }
  }

  // Floats moved per product of a gradient and an input channel.
  double waste(const Extents& tile) const override {
    const Extents size = with_channels(tile);
    const double grad = real(pixels_of(size)) * real(size[kOut]);
    return (input_.traffic_for(size) + grad * grad_.slowdown(size) + footprint(tile) +
            2 * kTaskFloats) /
           (grad * real(size[kIn]));
  }

  void lay_out() override {
    const Extents size = with_channels(tiling_.size);
    const auto pitch = [&](Index channels) {
      return Buffer{.floats = round_up(channels, job_.lanes())}.spread().floats;
    };
    input_.lay_out(size);
    grad_.lay_out(channels_last_buffer(size, kOut, kGroup));
    inputs_ = {tiles_.points_and_peak(), tiles_.input_tiles(size), pitch(size[kIn])};
    grads_ = {tiles_.points_and_peak(), tiles_.output_tiles(size), pitch(size[kOut])};
    sums_ = {points(), most_rows(), pitch(size[kOut])};
    Extents taps = weight_extents(problem(), size);
    taps[kOut] = sums_.tile_step;
    taps_ = Buffer().add(taps, {kOut, kIn, kDepth}).spread().add(taps, {kWidth, kHeight});
  }

  Box channels_of(Box box) const {
    box[kIn] = rows_.channels_of(box[kIn]);
    box[kOut] = columns_.channels_of(box[kOut]);
    return box;
  }

  const Axis& depth() const { return problem().axes[kDepth]; }
  Index points() const { return tiles_.points(); }
  Index most_rows() const { return depth().taps * rows_.most(tiling_.size[kIn]); }
  double channel_pairs() const { return real(problem().weights() / kernels_.taps / kernels_.taps); }

  Extents with_channels(Extents size) const {
    size[kIn] = rows_.most(size[kIn]);
    size[kOut] = columns_.most(size[kOut]);
    return size;
  }

  double footprint(const Extents& tile) const {
    const Extents size = with_channels(tile);
    const double rows = real(size[kIn] + kLineFloats);
    const double columns = real(size[kOut] + kLineFloats);
    return (input_.is_copied() ? input_.floats_for(size) : 0) +
           real(points()) *
               (real(tiles_.input_tiles(size)) * rows + real(tiles_.output_tiles(size)) * columns +
                real(depth().taps) * rows * columns);
  }

  // ---- Cost

  double estimate() const override {
    const Extents size = with_channels(tiling_.size);
    const Index tiles = tiles_.output_tiles(size);
    const double blocks = real(tiles_.output_tiles(tiling_.total)) / real(tiles) * channel_pairs() /
                          real(depth().taps * size[kIn] * size[kOut]);
    const cost::ProductShape shape{
        .rows = most_rows(), .columns = size[kOut], .depth = real(tiles)};
    const double products = real(points()) * model().contract(shape, vectors_);
    const double own = footprint(tiling_.size);
    const double read = real(inputs_.floats + grads_.floats);
    const double block =
        transforms_first_
            ? model().overlapped(products, model().memory(own, own) + model().sweep(read))
            : model().overlapped(products, model().memory(own, own)) + transform_cycles(1, 1);
    return blocking::common::kWinogradHandicap *
           (blocks * block + first_cycles() + real(splits_.count()) * finishing_cycles() +
            splits_.cycles(job_, size, taps_.layout));
  }

  // Of that many tiles of the input, and of the gradient.
  double transform_cycles(double inputs, double grads) const {
    const Extents size = with_channels(tiling_.size);
    const int side = kernels_.points();
    const double arithmetic =
        inputs * real(tiles_.input_tiles(size) * ceil_div(size[kIn], job_.lanes())) *
            model().winograd(side, side) +
        grads * real(tiles_.output_tiles(size) * ceil_div(size[kOut], job_.lanes())) *
            model().winograd(kernels_.outputs, side);
    const cost::Traffic traffic = input_.traffic(size, inputs) + grad_.loads(size, grads);
    return model().overlapped(arithmetic + traffic.copy_cycles, traffic.memory_cycles);
  }

  double first_cycles() const {
    if (!transforms_first_) return 0;
    return transform_cycles(real(blocks_of(kIn)), real(blocks_of(kOut))) +
           model().sweep(real(first_floats()));
  }

  double one_channel_cycles(Dim dim) const { return one_channel_[dim - kOut].cycles; }

  double finishing_cycles() const {
    return channel_pairs() / real(job_.lanes()) *
           model().winograd(kernels_.taps, kernels_.points());
  }

  // ---- Run

  struct Faint {
    Faint(const WinogradGrad& self, Arena& arena)
        : channels(arena.take<bool>(self.all_channels())) {}

    bool* channels;
  };

  struct Transformed {
    const float* inputs;
    const float* grads;
  };

  struct Scratch {
    Scratch(const WinogradGrad& self, Arena& arena)
        : peak_products(arena.take<float>(self.all_channels())),
          input{arena.take<float>(self.input_.floats())},
          grad(arena.take<float>(self.grad_.floats())),
          inputs(arena.take<float>(self.inputs_.floats)),
          grads(arena.take<float>(self.grads_.floats)),
          sums(arena.take<float>(self.sums_.floats)),
          taps(arena.take<float>(self.taps_.floats)),
          tiles(arena.take<kernels::WinogradTile>(self.tiles_.input_tiles(self.tiling_.size))),
          a_rows(arena.take<Index>(self.most_rows())),
          c_rows(arena.take<Index>(self.most_rows())),
          runs(arena.take<kernels::Run>(self.tiling_.size[kBatch])) {}

    // For each channel, the largest product of its peak in a tile and the other side's.
    float* peak_products;
    InputStage::Memory input;
    float* grad;
    float* inputs;
    float* grads;
    float* sums;
    float* taps;
    kernels::WinogradTile* tiles;
    Index* a_rows;
    Index* c_rows;
    kernels::Run* runs;
    bool has_sums = false;
  };

  Index shared_bytes() const override {
    return bytes_of<Faint>(*this) + first_floats() * kFloatBytes +
           std::max({WeightGrad::shared_bytes(), one_channel(kIn).shared_bytes(),
                     one_channel(kOut).shared_bytes()});
  }

  Index worker_bytes() const override {
    return std::max({WeightGrad::worker_bytes(), one_channel(kIn).worker_bytes(),
                     one_channel(kOut).worker_bytes()});
  }

  Fork preparing(int workers) const {
    if (!transforms_first_) return {};
    return Fork::even(workers, blocks_of(kIn) + blocks_of(kOut), first_cycles());
  }

  bool run(const Operands& given, const Team& team, Arena arena) const override {
    if (!operands_suit_winograd_grad(problem(), given)) return false;
    const Faint faint(*this, arena);
    float* const transformed = arena.take<float>(first_floats());
    Operands operands = given;
    operands.packed = transformed;
    Arena workers = arena;
    take_partials(workers);
    if (transforms_first_) transform_all(operands, transformed, team, workers);
    const auto products_of = [&, bytes = worker_bytes()](int worker) {
      Arena own = workers.for_worker(worker, bytes);
      return Scratch(*this, own).peak_products;
    };
    for (int worker = 0; worker < team.workers(); ++worker) {
      std::fill_n(products_of(worker), all_channels(), 0.0F);
    }
    if (!WeightGrad::run(operands, team, arena)) return false;

    const KernelFloatMode mode;
    float* const products = products_of(0);
    for (int worker = 1; worker < team.workers(); ++worker) {
      std::transform(products, products + all_channels(), products_of(worker), products,
                     [](float a, float b) { return std::max(a, b); });
    }
    if (mark_faint(operands.result, products, faint) > kDirectSlowdown * cycles_) return false;
    for_each_channel([&](Index index, Dim dim, const Box& start) {
      if (!faint.channels[index]) return;
      one_channel(dim).run(
          {operands.in + problem().in.offset(start), operands.other + problem().out.offset(start),
           operands.result + problem().weight.offset(start)},
          job_.team_for(team, one_channel_cycles(dim)), arena);
    });
    return true;
  }

  static void begin(const Box& /*box*/, Scratch& scratch) { scratch.has_sums = false; }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const Extents size = size_of(box);
    Transformed both{scratch.inputs, scratch.grads};
    if (transforms_first_) {
      both = {operands.packed + block_offset(kIn, box), operands.packed + block_offset(kOut, box)};
    } else {
      transform_inputs(operands, box, scratch.inputs, scratch);
      transform_grads(operands, box, scratch.grads, scratch);
    }
    raise_peak_products(box, both, scratch);

    const Index slice_step = tiles_.per_slice(size) * inputs_.tile_step;
    const Index per_image = size[kDepth] * tiles_.per_slice(size);
    kernels::RunList runs(scratch.runs, {per_image, inputs_.tile_step, grads_.tile_step});
    runs.repeat(
        {size[kBatch], tiles_.input_slices(size) * slice_step, per_image * grads_.tile_step});
    scratch.a_rows[0] = scratch.c_rows[0] = 0;
    repeat_offsets(scratch.a_rows, 1, size[kIn], 1);
    repeat_offsets(scratch.c_rows, 1, size[kIn], taps_.layout[kIn]);
    repeat_offsets(scratch.a_rows, size[kIn], depth().taps, depth().dilation * slice_step);
    repeat_offsets(scratch.c_rows, size[kIn], depth().taps, taps_.layout[kDepth]);
    kernels::Contract args{.a = both.inputs,
                           .a_rows = scratch.a_rows,
                           .b = both.grads,
                           .c = scratch.sums,
                           .c_rows = scratch.c_rows,
                           .rows = depth().taps * size[kIn],
                           .columns = size[kOut],
                           .vectors = vectors_,
                           .epilogue = {.accumulate = std::exchange(scratch.has_sums, true)}};
    runs.apply_to(args);
    for (Index point = 0; point < points(); ++point) {
      table().contract(args);
      args.a += inputs_.point_step;
      args.b += grads_.point_step;
      args.c += sums_.point_step;
    }
  }

  Sums end(const Box& box, Scratch& scratch) const {
    bool is_finite = true;
    for (Index tap = 0; tap < depth().taps; ++tap) {
      for (Index channel = 0; channel < box[kIn].size(); ++channel) {
        const Index row = tap * taps_.layout[kDepth] + channel * taps_.layout[kIn];
        is_finite &= kernels_.grad_weight({.from = scratch.sums + row,
                                           .to = scratch.taps + row,
                                           .tiles = {&kWholeTile, 1},
                                           .row_step = taps_.layout[kHeight],
                                           .column_step = taps_.layout[kWidth],
                                           .point_step = sums_.point_step,
                                           .channels = box[kOut].size()});
      }
    }
    return {{scratch.taps, taps_.layout}, is_finite};
  }

  Schedule& one_channel(Dim dim) const { return *one_channel_[dim - kOut].schedule; }

  // Channels are numbered by group, with its input channels first.
  Index group_channels() const { return problem().in_channels + problem().out_channels; }

  Index all_channels() const { return problem().groups * group_channels(); }

  // Calls visit(number, kIn or kOut, a box that starts at the channel).
  template <class Visit>
  void for_each_channel(const Visit& visit) const {
    const Extents extents = problem().extents();
    Index index = 0;
    for (Index group = 0; group < problem().groups; ++group) {
      for (const Dim dim : {kIn, kOut}) {
        Box start;
        start[kGroup].begin = group;
        for (; start[dim].begin < extents[dim]; ++start[dim].begin) visit(index++, dim, start);
      }
    }
  }

  // Returns the cycles that summing the marked channels again would take.
  double mark_faint(const float* result, const float* peak_products, const Faint& faint) const {
    const double tiles = real(tiles_.output_tiles(tiling_.total));
    const float share = std::max(kLeastShareOfPeak, static_cast<float>(tiles * kErrorPerTile));
    double cycles = 0;
    for_each_channel([&](Index index, Dim dim, const Box& start) {
      faint.channels[index] = has_faint_tap(problem(), result + problem().weight.offset(start), dim,
                                            share * peak_products[index]);
      if (faint.channels[index]) cycles += one_channel_cycles(dim);
    });
    return cycles;
  }

  void raise_peak_products(const Box& box, Transformed both, Scratch& scratch) const {
    const Extents size = size_of(box);
    const Index per_slice = tiles_.per_slice(size);
    float* const group = scratch.peak_products + box[kGroup].begin * group_channels();
    kernels::PeakProducts args{
        .input = {nullptr, inputs_.tile_step, size[kIn], group + box[kIn].begin},
        .grad = {both.grads + points() * grads_.point_step, grads_.tile_step, size[kOut],
                 group + problem().in_channels + box[kOut].begin},
        .tiles = size[kDepth] * per_slice};
    for (Index image = 0; image < size[kBatch]; ++image) {
      for (Index tap = 0; tap < depth().taps; ++tap) {
        const Index slice = image * tiles_.input_slices(size) + tap * depth().dilation;
        args.input.peaks =
            both.inputs + points() * inputs_.point_step + slice * per_slice * inputs_.tile_step;
        kernels_.raise_peak_products(args);
      }
      args.grad.peaks += args.tiles * grads_.tile_step;
    }
  }

  // A block is one tile of pixels, for one tile of the input's or the gradient's channels.
  static DimSet block_dims(Dim side) { return kPixelSet | 1U << kGroup | 1U << side; }
  Index blocks_of(Dim side) const { return tiling_.count_over(block_dims(side)); }

  Index first_floats() const {
    return transforms_first_ ? blocks_of(kIn) * inputs_.floats + blocks_of(kOut) * grads_.floats
                             : 0;
  }

  Index block_offset(Dim side, const Box& box) const {
    Index index = box[side].begin / job_.lanes() / tiling_.size[side];
    for (int dim = kBatch; dim <= kGroup; ++dim) {
      index = index * tiling_.count(dim) + box[dim].begin / tiling_.size[dim];
    }
    return side == kIn ? index * inputs_.floats
                       : blocks_of(kIn) * inputs_.floats + index * grads_.floats;
  }

  void transform_all(const Operands& operands, float* to, const Team& team, Arena arena) const {
    const Index inputs = blocks_of(kIn);
    for_each_task(*this, inputs + blocks_of(kOut), team, arena, [&](Task task, Scratch& scratch) {
      const Dim side = task.index < inputs ? kIn : kOut;
      Box box = box_of(tiling_.size);
      tiling_.place(task.index - (side == kIn ? 0 : inputs), block_dims(side), box);
      box = channels_of(box);
      float* const block = to + block_offset(side, box);
      side == kIn ? transform_inputs(operands, box, block, scratch)
                  : transform_grads(operands, box, block, scratch);
    });
  }

  void transform_inputs(const Operands& operands, const Box& box, float* to,
                        Scratch& scratch) const {
    const Extents size = size_of(box);
    kernels::WinogradTransform inputs{.from = input_.load(operands.in, box, scratch.input),
                                      .to = to,
                                      .point_step = inputs_.point_step,
                                      .tile_step = inputs_.tile_step,
                                      .channels = size[kIn]};
    tiles_.list_inputs(input_, box, scratch.tiles, inputs);
    kernels_.input(inputs);
  }

  void transform_grads(const Operands& operands, const Box& box, float* to,
                       Scratch& scratch) const {
    const Extents size = size_of(box);
    kernels::WinogradTransform grads{.from = grad_.load(operands.other, box, scratch.grad),
                                     .to = to,
                                     .point_step = grads_.point_step,
                                     .tile_step = grads_.tile_step,
                                     .channels = size[kOut]};
    tiles_.list_outputs(grad_.layout(), size, scratch.tiles, grads);
    kernels_.grad_output(grads);
  }

 private:
  const kernels::WinogradKernels& kernels_;
  WinogradTiles tiles_;
  InputStage input_;
  OutputStage grad_;
  int vectors_ = 1;
  ChannelPieces rows_{};  // The tiling's channels count these pieces.
  ChannelPieces columns_{};
  PointBuffer inputs_;
  PointBuffer grads_;
  PointBuffer sums_;  // Its tiles are input channels, for each tap along the depth.
  Buffer taps_;       // The sums after their transform.
  double cycles_ = 0;
  bool transforms_first_ = false;
  std::array<Candidate, 2> one_channel_;  // Of the output, and of the input.
};

}  // namespace

// ---- Where it applies

void add_winograd_grad(const Job& job, Schedules& schedules) {
  // A tap that only ever falls on padding is faint whatever the data.
  for (const Axis& axis : job.problem.axes) {
    for (const Index tap : {Index{0}, axis.taps - 1}) {
      if (Range{0, axis.out}.within(inside(axis.origin(tap), axis.stride, axis.in)).empty()) return;
    }
  }
  for_each_winograd(job, [&](const kernels::WinogradKernels& kernels) {
    schedules.push_back(std::make_unique<WinogradGrad>(job, kernels));
  });
}

}  // namespace cliffless::conv
