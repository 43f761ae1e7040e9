// A channels-last weight gradient with narrow groups, in place, in bands of rows.

#include <algorithm>

#include "cpu/conv/band/walk.h"
#include "cpu/conv/grad/weight_grad.h"

namespace cliffless::conv {
namespace {

using namespace blocking::bands;

class BandsGrad final : public WeightGrad<BandsGrad> {
 public:
  // ---- Tiles

  explicit BandsGrad(const Job& job) : WeightGrad(job), walk_(job_, true) {
    tiling_ = walk_.tiling();
    choose_splits({.work = walk_.cycles(tiling_.size), .per_split = walk_.pack_cycles()},
                  kFewestPixels, plain_buffer(problem().groups));
  }

  bool needs_fallback() const override { return true; }

  std::string describe() const override {
    return "direct, bands of rows, input in place" + describe_splits();
  }

  double waste(const Extents& size) const override { return walk_.waste(size); }
  Box channels_of(const Box& box) const { return walk_.channels_of(box); }

  void lay_out() override {
    const Index most_groups = std::min(walk_.groups_in(tiling_.size[kGroup] + 1), problem().groups);
    sum_floats_ = walk_.floats_for(most_groups);
    plain_ = plain_buffer(most_groups);
  }

  Buffer plain_buffer(Index groups) const {
    Extents size = weight_extents(problem(), problem().extents());
    size[kGroup] = groups;
    return Buffer().add(size, {kIn, kGroup, kOut, kWidth, kHeight, kDepth});
  }

  // ---- Cost

  double estimate() const override {
    // Each tile clears its own sums, and adds them to the split's.
    const double adding = real(problem().weights()) / real(job_.lanes()) * 2 * rates().store;
    return walk_.cycles(tiling_.size) + real(splits_.count()) * walk_.pack_cycles() +
           real(tiling_.count_over(kPixelSet)) * adding +
           splits_.cycles(job_, size_of(channels_of(box_of(tiling_.size))), plain_.layout);
  }

  // ---- Run

  struct Scratch {
    Scratch(const BandsGrad& self, Arena& arena)
        : sums(arena.take<float>(2 * self.sum_floats_)),
          plain(arena.take<float>(self.plain_.floats)),
          pixels{arena.take<kernels::BandTaps>(self.tiling_.size[kWidth])} {}

    float* sums;  // Those of the split, then those of its latest tile.
    float* plain;
    BandWalk::Pixels pixels;
    bool is_finite = true;
  };

  void begin(const Box& box, Scratch& scratch) const {
    std::fill_n(scratch.sums, walk_.floats_for(box[kGroup].size()), 0.0F);
  }

  void add(const Operands& operands, const Box& box, Scratch& scratch) const {
    const Index floats = walk_.floats_for(box[kGroup].size());
    float* const sums = scratch.sums + sum_floats_;
    std::fill_n(sums, floats, 0.0F);
    walk_.for_each_band(box, scratch.pixels, [&](const kernels::Band& band, BandWalk::Start start) {
      table().band->grad(band, operands.in + start.in, sums + start.weight,
                         operands.other + start.out);
    });
    scratch.is_finite &= table().sum_rows({.in = scratch.sums,
                                           .step = sum_floats_,
                                           .rows = 2,
                                           .columns = floats,
                                           .out = scratch.sums});
  }

  Sums end(const Box& box, Scratch& scratch) const {
    walk_.unpack(scratch.sums, plain_.layout, box[kGroup].size(), scratch.plain);
    return {{scratch.plain, plain_.layout}, scratch.is_finite};
  }

 private:
  BandWalk walk_;
  Index sum_floats_ = 0;
  Buffer plain_;
};

}  // namespace

// ---- Where it applies

void add_bands_grad(const Job& job, Schedules& schedules) {
  if (BandWalk::suits(job)) schedules.push_back(std::make_unique<BandsGrad>(job));
}

}  // namespace cliffless::conv
