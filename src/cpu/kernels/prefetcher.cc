#include "cpu/kernels/prefetcher.h"

#include <cstdint>
#include <cstdlib>

#include "base/arithmetic.h"
#include "cpu/cost/blocking.h"

namespace cliffless::kernels {
namespace {

using namespace blocking::staging;

}  // namespace

void Prefetcher::add(const float* start, std::span<const Axis> axes) {
  Region& region = regions_[regions_size_];
  std::array<Axis, kMaxAxes> sorted;
  int rank = 0;
  for (Axis axis : axes) {
    if (axis.count <= 0) return;
    if (axis.count == 1 || axis.step == 0) continue;
    if (axis.step < 0) start += (axis.count - 1) * axis.step;
    axis.step = std::abs(axis.step) * kFloatBytes;
    int i = rank++;
    for (; i > 0 && sorted[i - 1].step > axis.step; --i) sorted[i] = sorted[i - 1];
    sorted[i] = axis;
  }
  region = {.start = reinterpret_cast<const char*>(start), .row_bytes = kFloatBytes};
  Index rows = 1;
  for (int i = 0; i < rank; ++i) {
    if (region.rank == 0 && sorted[i].step < region.row_bytes + kLineBytes) {
      region.row_bytes += (sorted[i].count - 1) * sorted[i].step;
    } else {
      region.axes[region.rank++] = sorted[i];
      rows *= sorted[i].count;
    }
  }
  if (region.row_bytes < kLineBytes / 4) return;
  lines_ += rows * ceil_div(region.row_bytes + kLineBytes / 4, kLineBytes);
  ++regions_size_;
}

Prefetcher* Prefetcher::pace(double fmas) {
  if (regions_size_ == 0) return nullptr;
  rate_ = static_cast<Index>(real(lines_ * kOneLine) / (fmas * kPacedShare + 1)) + 1;
  credit_ = 0;
  begin_region();
  return this;
}

void Prefetcher::begin_region() {
  position_.fill(0);
  row_ = regions_[region_].start;
  begin_row();
}

void Prefetcher::begin_row() {
  const auto skew = static_cast<Index>(reinterpret_cast<std::uintptr_t>(row_) % kLineBytes);
  next_ = row_ - skew;
  left_in_row_ = (skew + regions_[region_].row_bytes + kLineBytes - 1) / kLineBytes;
}

void Prefetcher::next_row() {
  const Region& region = regions_[region_];
  for (int i = 0; i < region.rank; ++i) {
    row_ += region.axes[i].step;
    if (++position_[i] < region.axes[i].count) return begin_row();
    row_ -= region.axes[i].count * region.axes[i].step;
    position_[i] = 0;
  }
  if (++region_ < regions_size_) return begin_region();
  rate_ = 0;
}

void Prefetcher::fetch() {
  Index lines = credit_ / kOneLine;
  credit_ %= kOneLine;
  while (lines > 0 && rate_ != 0) {
    const Index count = std::min(lines, left_in_row_);
    const char* line = next_;
    for (Index i = 0; i < count; ++i, line += kLineBytes) __builtin_prefetch(line, 0, 2);
    next_ = line;
    lines -= count;
    left_in_row_ -= count;
    if (left_in_row_ == 0) next_row();
  }
}

}  // namespace cliffless::kernels
