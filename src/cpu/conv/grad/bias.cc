// A bias gradient, as the weight gradient of a pointwise layer whose other operand is all ones.

#include <cstring>

#include "base/text.h"
#include "cpu/conv/grad/weight_grad.h"

namespace cliffless::conv {
namespace {

using namespace blocking::bias_grad;

// Rows added one after another. More would cost accuracy, and outrun the prefetcher.
constexpr Index kSumRows = 32;

class BiasGrad final : public WeightGrad<BiasGrad> {
 public:
  // ---- Tiles

  explicit BiasGrad(const Job& job)
      : WeightGrad(job),
        contiguity_(job.problem.in, kInTensorSet, tiling_.total),
        channels_in_lanes_((problem().in[kIn] == 1 || tiling_.total[kWidth] < kShortRow) &&
                           problem().in_channels >= job.lanes() / 2),
        is_staged_(problem().in[channels_in_lanes_ ? kIn : kWidth] != 1) {
    tiling_.unit[kIn] = channels_in_lanes_ ? kLineFloats : 1;
    shrink(kInTensorSet, [](const Extents& size) { return floats_of(size) <= kTileFloats; });
    choose_splits({.work = estimate()}, kFewestPixels, Buffer().add(tiling_.total, {kIn}));
  }

  std::string describe() const override {
    return text("direct, ", channels_in_lanes_ ? "channels" : "pixels", " in lanes, gradient ",
                is_staged_ ? "staged" : "in place", describe_splits());
  }

  double waste(const Extents& size) const override {
    return contiguity_.slowdown(size) + (kStartFloats + 16 * real(size[kIn])) / floats_of(size);
  }

  void lay_out() override {
    const Extents& size = tiling_.size;
    tile_ = !is_staged_ ? Buffer{problem().in}
            : channels_in_lanes_
                ? channels_last_buffer(size, kIn, kGroup)
                : Buffer().add(size, {kWidth, kHeight, kDepth, kBatch}).spread().add(size, {kIn});
  }

  static double floats_of(const Extents& size) { return real(pixels_of(size)) * real(size[kIn]); }

  // ---- Cost

  double estimate() const override {
    const double floats = problem().in_floats();
    const double vector = 2 * rates().load + (is_staged_ ? rates().copy_vector : 0);
    return model().overlapped(floats / real(job_.lanes()) * vector, model().memory(floats, floats));
  }

  // ---- Run

  struct Scratch {
    Scratch(const BiasGrad& self, Arena& arena)
        : tile(arena.take<float>(self.is_staged_ ? self.tile_.floats : 0)),
          sums(arena.take<float>(3 * self.tiling_.size[kIn])) {}

    float* tile;
    float* sums;  // Three rows: of the split, of the tile, and of the latest few pixels.
  };

  void begin(const Box& /*box*/, Scratch& scratch) const { clear(scratch.sums); }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const Extents size = size_of(box);
    const float* tile = operands.in + problem().in.offset(box);
    if (is_staged_) {
      tile_copy(kernels::FarSide::kSource, kInTensorSet, size, problem().in, tile_.layout)
          .run(table(), tile, scratch.tile);
      tile = scratch.tile;
    }
    float* const tile_sums = scratch.sums + tiling_.size[kIn];
    clear(tile_sums);
    const Layout& layout = tile_.layout;
    for (Index n = 0; n < size[kBatch]; ++n) {
      for (Index z = 0; z < size[kDepth]; ++z) {
        for (Index y = 0; y < size[kHeight]; ++y) {
          add_row(tile + n * layout[kBatch] + z * layout[kDepth] + y * layout[kHeight], size,
                  tile_sums);
        }
      }
    }
    add_next(scratch.sums, size[kIn]);
  }

  static Sums end(const Box& /*box*/, Scratch& scratch) {
    Layout layout;
    layout.step[kIn] = 1;
    return {{scratch.sums, layout}};
  }

  void clear(float* sums) const {
    std::memset(sums, 0, static_cast<std::size_t>(tiling_.size[kIn] * kFloatBytes));
  }

  // Adds the next row of sums to this one.
  void add_next(float* sums, Index channels) const {
    table().sum_rows({sums, tiling_.size[kIn], 2, channels, sums});
  }

  void add_row(const float* row, const Extents& size, float* sums) const {
    const Layout& layout = tile_.layout;
    if (!channels_in_lanes_) {
      for (Index channel = 0; channel < size[kIn]; ++channel) {
        sums[channel] += table().sum(row + channel * layout[kIn], size[kWidth]);
      }
      return;
    }
    for (Index x = 0; x < size[kWidth]; x += kSumRows) {
      table().sum_rows({.in = row + x * layout[kWidth],
                        .step = layout[kWidth],
                        .rows = std::min(kSumRows, size[kWidth] - x),
                        .columns = size[kIn],
                        .out = sums + tiling_.size[kIn]});
      add_next(sums, size[kIn]);
    }
  }

 private:
  Contiguity contiguity_;
  bool channels_in_lanes_;
  bool is_staged_;
  Buffer tile_;
};

}  // namespace

// ---- Where it applies

void add_bias_grad(const Job& job, Schedules& schedules) {
  schedules.push_back(std::make_unique<BiasGrad>(job));
}

}  // namespace cliffless::conv
