#include "cpu/conv/staging/plane_output.h"

namespace cliffless::conv {
namespace {

// Beyond this, lanes on the halo would also break the bound on the buffer.
constexpr Index kMostLanesPerOutput = 2;

}  // namespace

bool PlaneOutput::lay_out(const InputStage& input, const Tiling& tiling, int outermost) {
  const Extents grid = grid_size(tiling.size);
  Layout in_place = problem_.out;
  for (int dim = kDepth; dim < kPixelDims; ++dim) in_place.step[dim] *= problem_.axes[dim].up;
  in_place.step[kWidth] = 1;

  Buffer buffer;
  buffer.add(grid, {kWidth});
  Index outputs = grid[kWidth];
  bool has_gaps = false;
  bool fits_tensor = problem_.axes[kWidth].up == 1 &&
                     (problem_.out[kWidth] == 1 || problem_.axes[kWidth].out == 1);
  for (int dim = kHeight; dim >= outermost; --dim) {
    if (grid[dim] == 1) continue;
    const Index step = input.step(dim);
    // A last, smaller tile leaves a gap at the pitch of the others.
    for (int inner = dim + 1; inner < kPixelDims; ++inner) {
      has_gaps |= tiling.count(inner) > 1 || problem_.axes[inner].up > 1;
    }
    has_gaps |= step != buffer.floats;
    if (step < buffer.floats || (has_gaps && !input.is_copied())) return false;
    fits_tensor &= !has_gaps && in_place[dim] == step;
    buffer.layout.step[dim] = step;
    buffer.floats += (grid[dim] - 1) * step;
    outputs *= grid[dim];
  }
  if (buffer.floats > kMostLanesPerOutput * outputs) return false;

  outermost_ = outermost;
  is_staged_ = !fits_tensor;
  if (fits_tensor) {
    layout_ = in_place;
    for (int dim = kDepth; dim < kPixelDims; ++dim) phase_steps_[dim] = problem_.out[dim];
    return true;
  }
  for (int dim = outermost - 1; dim >= kBatch; --dim) buffer.add(grid, {static_cast<Dim>(dim)});
  const auto add_phases = [&](int dim) {
    phase_steps_[dim] = buffer.floats;
    buffer.floats *= std::min(problem_.axes[dim].up, problem_.axes[dim].out);
  };
  buffer.spread();
  add_phases(kWidth);
  buffer.spread().add(grid, {kOut, kGroup});
  add_phases(kHeight);
  add_phases(kDepth);
  layout_ = buffer.layout;
  floats_ = buffer.floats;
  return true;
}

kernels::StridedCopy PlaneOutput::phase_copy(const Extents& size, const RowPhase& phase,
                                             Index positions, Index phases) const {
  const Layout& out = problem_.out;
  const auto grid = [&](int dim, Index count) {
    return kernels::CopyAxis{count, layout_[dim], out[dim] * problem_.axes[dim].up};
  };
  const auto plain = [&](int dim) { return kernels::CopyAxis{size[dim], layout_[dim], out[dim]}; };
  return {kernels::FarSide::kTarget,
          {{phases, phase_steps_[kWidth], out[kWidth]},
           grid(kWidth, positions),
           grid(kHeight, phase.grid[kHeight]),
           grid(kDepth, phase.grid[kDepth]),
           plain(kOut),
           plain(kGroup),
           plain(kBatch)}};
}

void PlaneOutput::unstage(const Extents& size, const float* buffer, float* target) const {
  const Layout& out = problem_.out;
  const Index up = problem_.axes[kWidth].up;
  const Index whole = size[kWidth] / up;
  for_each_row_phase(size, [&](const RowPhase& phase) {
    const float* const from = buffer + phase.offset;
    float* const to =
        target + phase.remainder[kDepth] * out[kDepth] + phase.remainder[kHeight] * out[kHeight];
    phase_copy(size, phase, whole, up).run(model_.table(), from, to);
    if (size[kWidth] % up == 0) return;
    phase_copy(size, phase, 1, size[kWidth] % up)
        .run(model_.table(), from + whole, to + whole * up * out[kWidth]);
  });
}

double PlaneOutput::copy_cycles(const Extents& size) const {
  const Extents grid = grid_size(size);
  const RowPhase phase{.grid = {0, grid[kDepth], grid[kHeight], 0}};
  const double phases = real(size[kDepth] * size[kHeight]) / real(grid[kDepth] * grid[kHeight]);
  const Index width_phases = std::min(problem_.axes[kWidth].up, size[kWidth]);
  return phases * model_.copy(phase_copy(size, phase, grid[kWidth], width_phases));
}

}  // namespace cliffless::conv
