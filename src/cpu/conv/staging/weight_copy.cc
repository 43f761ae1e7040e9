#include "cpu/conv/staging/weight_copy.h"

#include "cpu/conv/staging/tile_copy.h"

namespace cliffless::conv {

void copy_weights(const Job& job, const Team& team, WeightView<const float> from,
                  WeightView<float> to) {
  const auto copy_of = [&](const Extents& size) {
    return tile_copy(kernels::FarSide::kSource, kWeightTensorSet, size, from.layout, to.layout);
  };
  Tiling parts(weight_extents(job.problem, job.problem.extents()));
  parts.unit[kOut] = parts.unit[kIn] = kLineFloats;
  const Team copiers = job.team_for(team, job.model.copy(copy_of(parts.total)));
  const Contiguity source(from.layout, kWeightTensorSet, parts.total);
  const Contiguity target(to.layout, kWeightTensorSet, parts.total);
  parts.share(kWeightSet, copiers.workers(), 1,
              [&](const Extents& size) { return source.slowdown(size) + target.slowdown(size); });
  copiers.for_each(parts.count_over(kWeightSet), [&](Index part) {
    Box box = box_of(parts.total);
    parts.place(part, kWeightSet, box);
    copy_of(size_of(box))
        .run(job.table(), from.data + from.layout.offset(box), to.data + to.layout.offset(box));
  });
}

}  // namespace cliffless::conv
