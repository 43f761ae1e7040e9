#include "cpu/kernels/copy.h"

#include <algorithm>
#include <cstdlib>

#include "base/arithmetic.h"
#include "cpu/cost/blocking.h"

namespace cliffless::kernels {
namespace {

using namespace blocking::staging;

}  // namespace

StridedCopy::StridedCopy(FarSide far_side, std::initializer_list<CopyAxis> axes) {
  for (const CopyAxis& axis : axes) add(axis);
  if (empty_) return;
  const auto distance = [&](const CopyAxis& axis) {
    const bool by_source = far_side == FarSide::kSource && axis.from != 0;
    return by_source ? axis.from : std::abs(axis.to);
  };
  for (int i = 1; i < rank_; ++i) {
    for (int j = i; j > 0 && distance(outer_[j]) < distance(outer_[j - 1]); --j) {
      std::swap(outer_[j], outer_[j - 1]);
    }
  }
  merge_axes();
  choose_block(far_side);
}

void StridedCopy::add(CopyAxis axis) {
  empty_ |= axis.count <= 0;
  if (axis.count <= 1) return;
  if (axis.to == -1 || (axis.from < 0 && axis.to != 1)) {
    from_offset_ += (axis.count - 1) * axis.from;
    to_offset_ += (axis.count - 1) * axis.to;
    axis = {axis.count, -axis.from, -axis.to};
  }
  outer_[rank_++] = axis;
}

void StridedCopy::merge_axes() {
  for (int i = 0; i < rank_; ++i) {
    for (int j = i + 1; j < rank_;) {
      CopyAxis& inner = outer_[i];
      if (outer_[j].from == inner.count * inner.from && outer_[j].to == inner.count * inner.to) {
        inner.count *= take(j).count;
      } else {
        ++j;
      }
    }
  }
}

// Removes an axis from the outer loops; one that does not exist has a single element.
CopyAxis StridedCopy::take(int axis) {
  if (axis < 0 || axis >= rank_) return {};
  const CopyAxis taken = outer_[axis];
  std::copy(outer_.begin() + axis + 1, outer_.begin() + rank_, outer_.begin() + axis);
  --rank_;
  return taken;
}

void StridedCopy::choose_block(FarSide far_side) {
  const auto find = [&](Index CopyAxis::* side) {
    for (int i = 0; i < rank_; ++i) {
      if (outer_[i].*side == 1) return i;
    }
    return -1;
  };
  block_.along = take(std::max(find(&CopyAxis::to), 0));
  const int source_axis = find(&CopyAxis::from);
  if (block_.along.to != 1 || block_.along.from == 1 || block_.along.from == 0 || source_axis < 0) {
    block_.rows = take(0);
    block_.across = take(0);
    if (block_.along.count < 4) std::swap(block_.rows, block_.across);
    return;
  }
  block_.across = take(source_axis);
  if (far_side == FarSide::kSource) std::swap(block_.along, block_.across);
  const auto side = far_side == FarSide::kSource ? &CopyAxis::from : &CopyAxis::to;
  if (rank_ > 0 && (std::abs(outer_[0].*side) < std::abs(block_.across.*side) ||
                    block_.along.count * block_.across.count < kSmallBlockFloats)) {
    block_.rows = take(0);
  }
}

void StridedCopy::run(const Table& table, const float* from, float* to) const {
  if (empty_) return;
  CopyBlock block = block_;
  block.from = from + from_offset_;
  block.to = to + to_offset_;
  std::array<Index, kMaxAxes> position{};
  for (;;) {
    table.copy(block);
    int i = 0;
    for (; i < rank_ && ++position[i] == outer_[i].count; ++i) {
      block.from -= (outer_[i].count - 1) * outer_[i].from;
      block.to -= (outer_[i].count - 1) * outer_[i].to;
      position[i] = 0;
    }
    if (i == rank_) return;
    block.from += outer_[i].from;
    block.to += outer_[i].to;
  }
}

double StridedCopy::blocks() const {
  double blocks = empty_ ? 0 : 1;
  for (int i = 0; i < rank_; ++i) blocks *= real(outer_[i].count);
  return blocks;
}

}  // namespace cliffless::kernels
