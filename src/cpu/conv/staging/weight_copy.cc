#include "cpu/conv/staging/weight_copy.h"

#include "cpu/conv/staging/tile_copy.h"

namespace cliffless::conv {
namespace {

struct SharedCopy {
  SharedCopy(const Job& job, int most_workers, const Layout& from, const Layout& to)
      : from(from),
        to(to),
        parts(weight_extents(job.problem, job.problem.extents())),
        cycles(job.model.copy(copy_of(parts.total))),
        workers(job.workers_for(most_workers, cycles)) {
    parts.unit[kOut] = parts.unit[kIn] = kLineFloats;
    const Contiguity source(from, kWeightTensorSet, parts.total);
    const Contiguity target(to, kWeightTensorSet, parts.total);
    parts.share(kWeightSet, workers, 1,
                [&](const Extents& size) { return source.slowdown(size) + target.slowdown(size); });
  }

  kernels::StridedCopy copy_of(const Extents& size) const {
    return tile_copy(kernels::FarSide::kSource, kWeightTensorSet, size, from, to);
  }

  Layout from;
  Layout to;
  Tiling parts;
  double cycles;
  int workers;
};

}  // namespace

void copy_weights(const Job& job, const Team& team, WeightView<const float> from,
                  WeightView<float> to) {
  const SharedCopy copy(job, team.workers(), from.layout, to.layout);
  team.at_most(copy.workers).for_each(copy.parts.count_over(kWeightSet), [&](Index part) {
    Box box = box_of(copy.parts.total);
    copy.parts.place(part, kWeightSet, box);
    copy.copy_of(size_of(box))
        .run(job.table(), from.data + from.layout.offset(box), to.data + to.layout.offset(box));
  });
}

Fork weight_copy_fork(const Job& job, int workers, const Layout& from, const Layout& to) {
  const SharedCopy copy(job, workers, from, to);
  return Fork::even(copy.workers, copy.parts.count_over(kWeightSet), copy.cycles);
}

}  // namespace cliffless::conv
