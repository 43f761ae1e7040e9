#include "cpu/conv/staging/chunks.h"

namespace cliffless::conv {
namespace {

using namespace blocking::staging;

}  // namespace

void Chunks::add_outputs(const float* out, const Box& box) {
  const Layout& layout = job_.problem.out;
  std::array<kernels::Prefetcher::Axis, kDims> axes;
  for (int dim = 0; dim < kDims; ++dim) axes[dim] = {box[dim].size(), layout[dim]};
  prefetcher_.add(out + layout.offset(box), axes);
}

bool Chunks::fetching_pays(const Job& job, bool stages_input) {
  const double floats = job.working_floats();
  const double terms =
      job.problem.out_floats() * real(job.problem.in_channels) * job.problem.phase_taps();
  return job.model.rates().fetches_ahead && job.outgrows_l3(floats) &&
         (!stages_input || terms <= kMostTermsPerFloat * floats);
}

kernels::Prefetcher* Chunks::start_fetching(const Operands& operands, Task task, const Box& box) {
  if (!fetching_pays(job_, input_.is_copied())) return nullptr;
  const Correlation& problem = job_.problem;
  const bool is_last_chunk = box[kIn].end == problem.in_channels;
  Box next = box;
  if (!is_last_chunk) {
    next[kIn] = piece(box[kIn].end / tiling_.size[kIn], tiling_.size[kIn], problem.in_channels);
  } else if (task.has_following) {
    tiling_.place(task.index + 1, kOutputSet, next);
    next[kIn] = {0, tiling_.size[kIn]};
  }
  prefetcher_.clear();
  if (is_last_chunk && writes_ == Writes::kStaged) add_outputs(operands.result, box);
  if (is_last_chunk && writes_ == Writes::kInPlace && next != box)
    add_outputs(operands.result, next);
  next[kOut] = box[kOut];
  if (next != box) input_.prefetch(prefetcher_, operands.in, next);
  const Extents size = size_of(box);
  return prefetcher_.pace(real(pixels_of(size)) * real(size[kGroup] * size[kOut] * size[kIn]) *
                          problem.phase_taps() / real(job_.lanes()));
}

}  // namespace cliffless::conv
