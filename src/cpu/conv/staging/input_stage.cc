#include "cpu/conv/staging/input_stage.h"

#include <cstring>

namespace cliffless::conv {
namespace {

using namespace blocking::staging;

// Kernels may read this far past the last row of planes: one vector.
constexpr Index kSlackFloats = kLineFloats;

}  // namespace

InputStage::InputStage(const Job& job, StageOptions options)
    : job_(job),
      problem_(job.problem),
      options_(options),
      contiguity_(job.problem.in, kInTensorSet, job.problem.extents()) {}

Index InputStage::extent(int dim, const Spread& spread, Index size) const {
  const Axis& axis = problem_.axes[dim];
  // A tile that does not start on a whole grid position touches one more.
  const Index grid =
      axis.up == 1 ? size : std::min(ceil_div(size, axis.up) + (size % axis.up != 0), axis.grid());
  return (grid - 1) * spread.step + spread.halo + 1;
}

InputStage::Spread InputStage::spread_for(int dim, Index size) const {
  const Axis& axis = problem_.axes[dim];
  Spread spread{.step = axis.stride, .halo = axis.halo()};
  if (!is_copied() || !options_.may_unfold || (axis.taps == 1 && axis.stride == 1)) return spread;
  const bool is_planar = options_.arrangement == Arrangement::kPlanes;
  // Transposing needs a dense row, and copies the gaps of a small stride faster than it skips them.
  const bool keeps_gaps = !is_planar && dim == kWidth && problem_.in[kWidth] == 1;
  if (axis.stride > 1 && is_planar) {
    spread = {.classes = std::min(axis.tap_period, axis.taps),
              .halo = (axis.taps - 1) / axis.tap_period * axis.tap_shift};
  }
  const Spread unfolded{.classes = axis.taps, .is_unfolded = true};
  const double gain = real(spread.classes) * real(extent(dim, spread, size)) / real(axis.taps) /
                      real(extent(dim, unfolded, size));
  const bool is_wanted = dim == kWidth && options_.unfold_width;
  return is_wanted || gain > kUnfoldGain * (keeps_gaps ? 2 : 1) ? unfolded : spread;
}

double InputStage::floats_for(const Extents& size) const {
  double floats = real(size[kBatch] * size[kGroup] * size[kIn]);
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    const Spread spread = has_classes_ ? spreads_[dim] : spread_for(dim, size[dim]);
    const Index length = extent(dim, spread, size[dim]);
    if (is_copied()) {
      floats *= real(spread.classes) * real(length);
    } else {
      const Axis& axis = problem_.axes[dim];
      floats *= std::min(real(std::min(length, axis.in)), real(size[dim]) * real(axis.taps));
    }
  }
  return floats;
}

void InputStage::choose_classes(const Extents& size) {
  for (int dim = 0; dim < kPixelDims; ++dim) spreads_[dim] = spread_for(dim, size[dim]);
  has_classes_ = true;
}

void InputStage::lay_out(const Extents& size) {
  size_ = size;
  if (!is_copied()) {
    buffer_ = problem_.in;
    return;
  }
  Extents copied = size;
  for (int dim = 0; dim < kPixelDims; ++dim) copied[dim] = extent(dim, spreads_[dim], size[dim]);
  Buffer buffer;
  if (options_.arrangement == Arrangement::kPlanes) {
    buffer.add(copied, {kWidth, kHeight, kDepth, kBatch}).spread();
  } else if (options_.arrangement == Arrangement::kGroupsLast) {
    buffer = channels_last_buffer(copied, kGroup, kIn);
  } else {
    buffer = channels_last_buffer(copied, kIn, kGroup);
  }
  for (int dim = kWidth; dim >= kDepth; --dim) {
    spreads_[dim].class_step = buffer.floats;
    buffer.floats *= spreads_[dim].classes;
  }
  if (options_.arrangement == Arrangement::kPlanes) buffer.spread().add(copied, {kIn, kGroup});
  buffer_ = buffer.layout;
  floats_ = buffer.floats + kSlackFloats;
}

InputStage::Part InputStage::part_at(int dim, Range grid, Index first_class) const {
  const Axis& axis = problem_.axes[dim];
  const Spread& spread = spreads_[dim];
  const Index source_step = axis.stride / spread.step;
  const Range copied{0, (grid.size() - 1) * spread.step + spread.halo + 1};
  const auto origin = [&](Index c) { return grid.begin * axis.stride + axis.origin(c); };
  const auto filled = [&](Index c) {
    const Range all = inside(origin(c), source_step, axis.in);
    return Range{std::clamp(all.begin, copied.begin, copied.end),
                 std::clamp(all.end, copied.begin, copied.end)};
  };
  Part part{.classes = {first_class, first_class + 1}, .filled = filled(first_class)};
  part.source = origin(first_class) + part.filled.begin * source_step;
  // Classes that overlap are copied one by one, which keeps their rows dense.
  const bool may_join = axis.up == 1 && source_step > 1;
  while (may_join && part.classes.end < spread.classes && filled(part.classes.end) == part.filled) {
    ++part.classes.end;
  }
  return part;
}

kernels::StridedCopy InputStage::part_copy(const std::array<Part, kPixelDims>& parts,
                                           const Extents& size) const {
  const Layout& in = problem_.in;
  const auto positions = [&](int dim) {
    const Index source_step = problem_.axes[dim].stride / spreads_[dim].step;
    return kernels::CopyAxis{parts[dim].filled.size(), in[dim] * source_step, buffer_[dim]};
  };
  const auto classes = [&](int dim) {
    return kernels::CopyAxis{parts[dim].classes.size(), in[dim] * problem_.axes[dim].dilation,
                             spreads_[dim].class_step};
  };
  const auto plain = [&](int dim) { return kernels::CopyAxis{size[dim], in[dim], buffer_[dim]}; };
  return {kernels::FarSide::kSource,
          {positions(kWidth), positions(kHeight), positions(kDepth), classes(kWidth),
           classes(kHeight), classes(kDepth), plain(kIn), plain(kGroup), plain(kBatch)}};
}

template <class Visit>
void InputStage::for_each_part(const Box& box, const Visit& visit) const {
  std::array<Part, kPixelDims> parts;
  const auto over = [&](int dim, const auto& inner) {
    const Range grid = problem_.axes[dim].grid_of(box[dim]);
    for (Index c = 0; c < spreads_[dim].classes; c = parts[dim].classes.end) {
      parts[dim] = part_at(dim, grid, c);
      if (!parts[dim].filled.empty()) inner();
    }
  };
  over(kDepth, [&] { over(kHeight, [&] { over(kWidth, [&] { visit(parts); }); }); });
}

double InputStage::copy_cycles() const {
  if (!is_copied()) return 0;
  double cycles = 0;
  Box box = box_of(size_);
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    // The middle tile is the typical one.
    const Index tiles = ceil_div(problem_.axes[dim].out, size_[dim]);
    box[dim] = piece((tiles - 1) / 2, size_[dim], problem_.axes[dim].out);
  }
  for_each_part(box,
                [&](const auto& parts) { cycles += job_.model.copy(part_copy(parts, size_)); });
  return cycles;
}

// Zeroes the copied positions of one axis, across all the others.
void InputStage::zero_positions(int dim, Range positions, float* data) const {
  const auto copied = [&](int axis) {
    const Index count = axis == dim ? positions.size() : extent(axis, spreads_[axis], size_[axis]);
    return kernels::CopyAxis{count, 0, buffer_[axis]};
  };
  const auto classes = [&](int axis) {
    return kernels::CopyAxis{spreads_[axis].classes, 0, spreads_[axis].class_step};
  };
  const auto plain = [&](int axis) { return kernels::CopyAxis{size_[axis], 0, buffer_[axis]}; };
  const float zero = 0;
  kernels::StridedCopy(
      kernels::FarSide::kTarget,
      {copied(kWidth), copied(kHeight), copied(kDepth), classes(kWidth), classes(kHeight),
       classes(kDepth), plain(kIn), plain(kGroup), plain(kBatch)})
      .run(job_.table(), &zero, data + positions.begin * buffer_[dim]);
}

void InputStage::zero_padding(const Box& box, Memory& memory) const {
  if (!std::exchange(memory.is_zeroed, true)) {
    std::memset(memory.data, 0, static_cast<std::size_t>(floats_ * kFloatBytes));
    for (int dim = kDepth; dim < kPixelDims; ++dim) memory.outputs[dim] = box[dim];
    return;
  }
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    const Axis& axis = problem_.axes[dim];
    // The same outputs overwrite the same places.
    if (std::exchange(memory.outputs[dim], box[dim]) == box[dim] || !axis.is_padded()) continue;
    const Range grid = axis.grid_of(box[dim]);
    const Index begin = part_at(dim, grid, 0).filled.begin;
    const Index end = part_at(dim, grid, spreads_[dim].classes - 1).filled.end;
    zero_positions(dim, {0, begin}, memory.data);
    zero_positions(dim, {end, (grid.size() - 1) * spreads_[dim].step + spreads_[dim].halo + 1},
                   memory.data);
  }
}

const float* InputStage::load(const float* in, const Box& box, Memory& memory) const {
  const Layout& layout = problem_.in;
  in += box[kBatch].begin * layout[kBatch] + box[kGroup].begin * layout[kGroup] +
        box[kIn].begin * layout[kIn];
  if (!is_copied()) {
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      const Axis& axis = problem_.axes[dim];
      in += (box[dim].begin / axis.up * axis.stride + axis.origin(0)) * layout[dim];
    }
    return in;
  }
  if (is_padded()) zero_padding(box, memory);
  const Extents size = size_of(box);
  for_each_part(box, [&](const std::array<Part, kPixelDims>& parts) {
    const float* from = in;
    float* to = memory.data;
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      from += parts[dim].source * layout[dim];
      to += parts[dim].classes.begin * spreads_[dim].class_step +
            parts[dim].filled.begin * buffer_[dim];
    }
    part_copy(parts, size).run(job_.table(), from, to);
  });
  return memory.data;
}

void InputStage::prefetch(kernels::Prefetcher& prefetcher, const float* in, const Box& box) const {
  const Layout& layout = problem_.in;
  std::array<kernels::Prefetcher::Axis, kDims> axes;
  for (const int dim : {kBatch, kGroup, kIn}) {
    axes[dim] = {box[dim].size(), layout[dim]};
    in += box[dim].begin * layout[dim];
  }
  for (int dim = kDepth; dim < kPixelDims; ++dim) {
    const Axis& axis = problem_.axes[dim];
    const Range grid = axis.grid_of(box[dim]);
    // One tap skips what lies between its strides. Of taps far apart, only the last reads anew.
    const bool is_sparse = axis.halo() > 2 * axis.taps * grid.size() * axis.stride;
    const Index step = axis.taps == 1 ? axis.stride : 1;
    const Index origin = grid.begin * axis.stride + axis.origin(is_sparse ? axis.taps - 1 : 0);
    const Index span = (grid.size() - 1) * axis.stride / step + 1 + (is_sparse ? 0 : axis.halo());
    if (span > 4 * axis.taps * grid.size()) return;
    const Range read = Range{0, span}.within(inside(origin, step, axis.in));
    axes[dim] = {read.size(), layout[dim] * step};
    in += (origin + read.begin * step) * layout[dim];
  }
  prefetcher.add(in, axes);
}

std::string InputStage::describe() const {
  if (!is_copied()) return "input in place";
  std::string words = "input staged";
  if (is_padded() && problem_.is_padded()) words += " with its padding";
  if (spreads_[kWidth].is_unfolded && spreads_[kWidth].classes > 1) words += ", a copy per tap";
  return words;
}

}  // namespace cliffless::conv
