// The weight gradient of a pointwise layer, as a matrix product with both sides packed. Wide pixels
// that are read in place fall on few cache sets, and are no stream to the hardware.

#include "base/text.h"
#include "cpu/conv/grad/weight_grad.h"

namespace cliffless::conv {
namespace {

using namespace blocking::packed_grad;

class PackedGrad final : public WeightGrad<PackedGrad> {
 public:
  // ---- Tiles

  // `columns` is the channel dimension that fills the lanes.
  PackedGrad(const Job& job, Dim columns)
      : WeightGrad(job), columns_(columns), rows_(columns == kIn ? kOut : kIn), in_(problem().in) {
    for (int dim = 0; dim < kPixelDims; ++dim) in_.step[dim] *= problem().axes[dim].stride;
    vectors_ = model().best_vectors(product(tiling_.total), 4);
    width_ = vectors_ * job.lanes();
    tiling_.size[kGroup] = 1;
    tiling_.unit[columns_] = width_;
    tiling_.unit[rows_] = kPanel;
    tiling_.fine_unit[columns_] = job.lanes();
    tiling_.fine_unit[rows_] = 4;
    tiling_.groups_inner = true;
    const Index most_pixels = has_few_columns() ? kFewestPixels : kMostPixels;
    fit_pixels(most_pixels);
    panels_ = std::min(kPanelPixels / most_pixels, kMostPanels);
    const auto room = static_cast<Index>(kStripShare * job.l2_floats()) / pixels_of(tiling_.size);
    tiling_.size[columns_] = even_piece(tiling_.total[columns_], room, width_);
    tiling_.size[rows_] = even_piece(
        tiling_.total[rows_], static_cast<Index>(kMostSums) / tiling_.size[columns_], kPanel);
    const double products = problem().out_floats() * real(problem().in_channels);
    choose_splits({.work = model().arithmetic(products)}, kFewestPixels,
                  sums_buffer(tiling_.total));
    sums_in_place_ = splits_.count() == 1 && problem().weight[columns_] == 1;
  }

  std::string describe() const override {
    return text("direct, ", columns_ == kIn ? "input" : "output",
                " channels in lanes, input and gradient packed", describe_splits());
  }

  // Floats moved per product of a gradient and an input channel.
  double waste(const Extents& size) const override {
    const double pixels = real(pixels_of(size));
    const double sums = real(size[kIn] * size[kOut]);
    return (pixels * real(size[kIn] + size[kOut] + 4 * kLineFloats) + sums + kTaskFloats) /
           (pixels * sums);
  }

  void lay_out() override {
    sums_ = sums_in_place_ ? Buffer{problem().weight} : sums_buffer(tiling_.size);
  }

  bool has_few_columns() const { return tiling_.total[columns_] <= kFewColumns; }
  const Layout& layout_of(Dim channels) const { return channels == kIn ? in_ : problem().out; }

  // From one strip or panel to the next.
  Index block_step(Index width) const { return odd_lines(width * pixels_of(tiling_.size)); }

  void fit_pixels(Index most) {
    for (Index dim = kWidth; dim >= kBatch; most /= tiling_.size[dim--]) {
      tiling_.size[dim] = even_piece(tiling_.total[dim], most);
    }
  }

  Buffer sums_buffer(const Extents& size) const {
    return Buffer().add(size, {columns_}).spread().add(size, {rows_, kGroup});
  }

  // ---- Cost

  double estimate() const override {
    const Extents& size = tiling_.size;
    const double tiles = tiles_of(size);
    double reading = 0;
    double copying = 0;
    for (const auto& [dim, width] : {std::pair{rows_, kPanel}, std::pair{columns_, width_}}) {
      // A group is a short piece of each pixel, and has too little arithmetic to hide that.
      const Contiguity contiguity(layout_of(dim), kPixelSet | 1U << kGroup | 1U << dim,
                                  tiling_.total);
      const double floats = tiles * real(pixels_of(size) * size[dim]) *
                            (problem().groups > 1 ? contiguity.slowdown(size) : 1);
      reading += job_.memory_cycles(floats);
      copying +=
          tiles * model().copy(block_copy(dim, size, width, ceil_div(size[dim], width), width));
    }
    const double compute = tiles * model().contract(product(size), vectors_) * rates().packed;
    // The operands are fetched ahead, behind the arithmetic and not the copies.
    return model().overlapped(compute, reading) + copying +
           (sums_in_place_ ? 0 : splits_.cycles(job_, size, sums_.layout));
  }

  cost::ProductShape product(const Extents& size) const {
    return {.rows = size[rows_],
            .columns = size[columns_],
            .depth = real(std::min(pixels_of(size), kMostPixels)),
            .packed = true};
  }

  // ---- Run

  struct Scratch {
    Scratch(const PackedGrad& self, Arena& arena)
        : strips(arena.take<float>(self.block_step(self.width_) *
                                   ceil_div(self.tiling_.size[self.columns_], self.width_))),
          panels(arena.take<float>(self.block_step(kPanel) * self.panels_)),
          sums(arena.take<float>(self.sums_in_place_ ? 0 : self.sums_.floats)) {
      for (Index row = 0; row < std::ssize(a_rows); ++row) {
        a_rows[row] = row / kPanel * self.block_step(kPanel) + row % kPanel;
        c_rows[row] = row * self.sums_.layout[self.rows_];
      }
    }

    float* strips;
    float* panels;
    float* sums;
    std::array<Index, kPanel * kMostPanels> a_rows;
    std::array<Index, kPanel * kMostPanels> c_rows;
    bool has_sums = false;
    Box next;
  };

  static void begin(const Box& /*box*/, Scratch& scratch) { scratch.has_sums = false; }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const auto start_of = [&](Dim dim, const Box& tile) {
      return (dim == kIn ? operands.in : operands.other) + layout_of(dim).offset(tile);
    };
    pack_blocks(columns_, size_of(box), width_, start_of(columns_, box), scratch.strips);
    const kernels::Run run;
    kernels::Contract args{
        .a = scratch.panels,
        .a_rows = scratch.a_rows.data(),
        .a_step = kPanel,
        .b = scratch.strips,
        .b_step = width_,
        .c = sums_in_place_ ? operands.result + weight_offset(problem().weight, box) : scratch.sums,
        .c_rows = scratch.c_rows.data(),
        .columns = box[columns_].size(),
        .runs = {&run, 1},
        .length = pixels_of(size_of(box)),
        .vectors = vectors_,
        .b_strip = block_step(width_),
        .rows_first = true,
        .epilogue = {.accumulate = std::exchange(scratch.has_sums, true)}};
    const Index count = ceil_div(box[rows_].size(), kPanel * panels_);
    const auto panels_of = [&](Box tile, Index index) {
      const Range some = piece(index, kPanel * panels_, tile[rows_].size());
      tile[rows_] = {tile[rows_].begin + some.begin, tile[rows_].begin + some.end};
      return tile;
    };
    kernels::Prefetcher prefetcher;
    const auto fetch = [&](Dim dim, const Box& tile) {
      const Layout& layout = layout_of(dim);
      std::array<kernels::Prefetcher::Axis, kPixelDims + 1> axes;
      for (int axis = 0; axis < kPixelDims; ++axis) axes[axis] = {tile[axis].size(), layout[axis]};
      axes[kPixelDims] = {tile[dim].size(), layout[dim]};
      if (rates().fetches_ahead) prefetcher.add(start_of(dim, tile), axes);
    };
    for (Index index = 0; index < count; ++index) {
      const Box panels = panels_of(box, index);
      args.rows = panels[rows_].size();
      pack_blocks(rows_, size_of(panels), kPanel, start_of(rows_, panels), scratch.panels);
      prefetcher.clear();
      if (index + 1 < count) {
        fetch(rows_, panels_of(box, index + 1));
      } else if (scratch.next != box) {
        fetch(columns_, scratch.next);
        fetch(rows_, panels_of(scratch.next, 0));
      }
      args.prefetcher =
          prefetcher.pace(real(args.rows * args.length * ceil_div(args.columns, job_.lanes())));
      table().contract(args);
      args.c += args.rows * sums_.layout[rows_];
    }
  }

  Sums end(const Box& /*box*/, Scratch& scratch) const {
    return {{sums_in_place_ ? nullptr : scratch.sums, sums_.layout}};
  }

  // Copies `blocks` of `channels` each to [block][pixel][width].
  kernels::StridedCopy block_copy(Dim dim, const Extents& size, Index width, Index blocks,
                                  Index channels) const {
    const Layout& from = layout_of(dim);
    const Layout to = Buffer{.floats = width}.add(size, {kWidth, kHeight, kDepth, kBatch}).layout;
    const auto pixels = [&](Dim axis) {
      return kernels::CopyAxis{size[axis], from[axis], to[axis]};
    };
    return {kernels::FarSide::kSource,
            {{channels, from[dim], 1},
             {blocks, width * from[dim], block_step(width)},
             pixels(kWidth),
             pixels(kHeight),
             pixels(kDepth),
             pixels(kBatch)}};
  }

  void pack_blocks(Dim dim, const Extents& size, Index width, const float* from, float* to) const {
    const Index whole = size[dim] / width;
    if (whole > 0) block_copy(dim, size, width, whole, width).run(table(), from, to);
    if (whole * width == size[dim]) return;
    block_copy(dim, size, width, 1, size[dim] - whole * width)
        .run(table(), from + whole * width * layout_of(dim)[dim], to + whole * block_step(width));
  }

 private:
  Dim columns_;
  Dim rows_;
  Layout in_;  // From one output pixel's input to the next.
  int vectors_ = 1;
  Index width_ = 0;
  Index panels_ = 0;  // Those that are copied together.
  bool sums_in_place_ = false;
  Buffer sums_;
};

}  // namespace

// ---- Where it applies

void add_packed_grad(const Job& job, Schedules& schedules) {
  const Correlation& problem = job.problem;
  if (problem.taps() > 1 || problem.is_padded() ||
      std::min(problem.in_channels, problem.out_channels) < 2 * job.lanes() ||
      pixels_of(problem.extents()) < kFewestPixels) {
    return;
  }
  for (const Dim columns : {kIn, kOut})
    schedules.push_back(std::make_unique<PackedGrad>(job, columns));
}

}  // namespace cliffless::conv
