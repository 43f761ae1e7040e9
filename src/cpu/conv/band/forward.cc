// A channels-last correlation with narrow groups, in place, in bands of rows.

#include "cpu/conv/band/walk.h"

namespace cliffless::conv {
namespace {

class Bands final : public Schedule {
 public:
  explicit Bands(const Job& job)
      : Schedule(job),
        walk_(job_, false),
        tiling_(walk_.tiling()),
        pack_cycles_(walk_.pack_cycles()) {
    cycles_ = walk_.cycles(tiling_.size) + pack_cycles_;
  }

  void share(int workers) override {
    tiling_.share(kOutputSet, workers, 1, [&](const Extents& size) { return walk_.waste(size); });
  }

  Index tasks() const override { return tiling_.count_over(kOutputSet); }
  Index shared_bytes() const override {
    return walk_.floats_for(problem().groups) * kFloatBytes + 2 * kLineBytes;
  }
  Index worker_bytes() const override { return bytes_of<Scratch>(*this); }
  std::string describe() const override { return "direct, bands of rows, input in place"; }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    float* const weights = arena.take<float>(walk_.floats_for(problem().groups));
    pack(operands.other, weights, team.for_work(pack_cycles_));
    const Index bytes = worker_bytes();
    team.share(tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      Scratch scratch(*this, own);
      for (Index task = 0; queue.claim(task);) run_task(operands, weights, task, scratch);
    });
    return true;
  }

  struct Scratch {
    Scratch(const Bands& self, Arena& arena)
        : pixels{arena.take<kernels::BandTaps>(self.tiling_.size[kWidth])} {}

    BandWalk::Pixels pixels;
  };

 private:
  void pack(const float* weight, float* packed, const Team& packers) const {
    const Index parts = std::min<Index>(packers.workers(), tiling_.total[kGroup]);
    packers.for_each(parts, [&](Index part) {
      Box strips;
      strips[kGroup] = even_part(part, parts, tiling_.total[kGroup]);
      const Range groups = walk_.channels_of(strips)[kGroup];
      walk_.pack(weight + groups.begin * problem().weight[kGroup], problem().weight, groups.size(),
                 packed + walk_.floats_for(groups.begin));
    });
  }

  void run_task(const Operands& operands, const float* weights, Index task,
                Scratch& scratch) const {
    Box box;
    tiling_.place(task, kOutputSet, box);
    box = walk_.channels_of(box);
    weights += walk_.floats_for(box[kGroup].begin);
    walk_.for_each_band(box, scratch.pixels, [&](kernels::Band& band, BandWalk::Start start) {
      const bool has_bias = operands.bias != nullptr && !band.accumulate;
      band.bias = has_bias ? operands.bias + start.group * problem().out_channels : nullptr;
      table().band->filter(band, operands.in + start.in, weights + start.weight,
                           operands.result + start.out);
    });
  }

  BandWalk walk_;
  Tiling tiling_;
  double pack_cycles_;
};

}  // namespace

void add_bands(const Job& job, Schedules& schedules) {
  if (BandWalk::suits(job)) schedules.push_back(std::make_unique<Bands>(job));
}

}  // namespace cliffless::conv
