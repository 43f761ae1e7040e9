// A channels-last correlation with narrow groups, in place, in bands of rows.

#include "cpu/conv/band/walk.h"
#include "cpu/conv/driver.h"

namespace cliffless::conv {
namespace {

class Bands final : public Forward<Bands> {
 public:
  // ---- Tiles

  explicit Bands(const Job& job) : Forward(job), walk_(job_, false) { tiling_ = walk_.tiling(); }
  std::string describe() const override { return "direct, bands of rows, input in place"; }
  double waste(const Extents& size) const override { return walk_.waste(size); }
  Box channels_of(const Box& box) const { return walk_.channels_of(box); }

  // ---- Cost

  double estimate() const override { return walk_.cycles(tiling_.size) + walk_.pack_cycles(); }

  // ---- Run

  struct Scratch {
    Scratch(const Bands& self, Arena& arena)
        : pixels{arena.take<kernels::BandTaps>(self.tiling_.size[kWidth])} {}

    BandWalk::Pixels pixels;
  };

  std::string packing_name() const override { return "bands"; }
  Index packed_floats() const override { return walk_.floats_for(problem().groups); }

  Fork packing(int workers) const {
    workers = job_.workers_for(workers, pack_cycles_);
    return Fork::even(workers, std::min<Index>(workers, tiling_.total[kGroup]), pack_cycles_);
  }

  bool pack(const float* weight, float* packed, const Team& team, Arena /*arena*/) const override {
    const Team packers = job_.team_for(team, pack_cycles_);
    const Index parts = std::min<Index>(packers.workers(), tiling_.total[kGroup]);
    packers.for_each(parts, [&](Index part) {
      Box strips;
      strips[kGroup] = even_part(part, parts, tiling_.total[kGroup]);
      const Range groups = walk_.channels_of(strips)[kGroup];
      walk_.pack(weight + groups.begin * problem().weight[kGroup], problem().weight, groups.size(),
                 packed + walk_.floats_for(groups.begin));
    });
    return true;
  }

  void compute(const Operands& operands, const Tile& tile, Scratch& scratch) const {
    const float* const weights = operands.packed + walk_.floats_for(tile.box[kGroup].begin);
    walk_.for_each_band(tile.box, scratch.pixels, [&](kernels::Band& band, BandWalk::Start start) {
      band.epilogue = operands.epilogue.from(start.group * problem().out_channels)
                          .for_part(start.chain, start.chains);
      table().band->filter(band, operands.in + start.in, weights + start.weight,
                           operands.result + start.out);
    });
  }

 private:
  BandWalk walk_;
  double pack_cycles_ = walk_.pack_cycles();
};

}  // namespace

// ---- Where it applies

void add_bands(const Job& job, Schedules& schedules) {
  if (BandWalk::suits(job)) schedules.push_back(std::make_unique<Bands>(job));
}

}  // namespace cliffless::conv
