#include "cpu/conv/tiling.h"

#include <cstdlib>

namespace cliffless::conv {

Index Tiling::count_over(DimSet dims) const {
  Index tiles = 1;
  for (int dim = 0; dim < kDims; ++dim) {
    if ((dims >> dim & 1) != 0) tiles *= count(dim);
  }
  return tiles;
}

void Tiling::place(Index index, DimSet dims, Box& box) const {
  constexpr std::array kGroupsInner{kOut, kIn, kGroup, kWidth, kHeight, kDepth, kBatch};
  constexpr std::array kGroupsOuter{kOut, kIn, kWidth, kHeight, kDepth, kGroup, kBatch};
  for (const int dim : groups_inner ? kGroupsInner : kGroupsOuter) {
    if ((dims >> dim & 1) == 0) continue;
    if (size[dim] == total[dim]) {
      box[dim] = {0, total[dim]};
      continue;
    }
    const Index tiles = count(dim);
    box[dim] = piece(index % tiles, size[dim], total[dim]);
    index /= tiles;
  }
}

double Tiling::imbalance(DimSet dims, int workers, Index repeats, const Extents& tile) const {
  Index tasks = repeats;
  double task_share = 1 / real(repeats);
  for (int dim = 0; dim < kDims; ++dim) {
    if ((dims >> dim & 1) == 0) continue;
    tasks *= ceil_div(total[dim], tile[dim]);
    task_share *= real(tile[dim]) / real(total[dim]);
  }
  // Workers claim tasks as they go, so the last ends less than one task after the average.
  return std::min(real(round_up(tasks, workers)) * task_share, 1 + (workers - 1) * task_share);
}

Contiguity::Contiguity(const Layout& layout, DimSet dims, const Extents& total) : total_(total) {
  for (int dim = 0; dim < kDims; ++dim) {
    if ((dims >> dim & 1) == 0 || total[dim] == 1 || layout[dim] == 0) continue;
    int i = rank_++;
    for (; i > 0 && std::abs(layout[order_[i - 1]]) > std::abs(layout[dim]); --i) {
      order_[i] = order_[i - 1];
    }
    order_[i] = dim;
  }
  if (rank_ > 0) innermost_step_ = real(std::min(std::abs(layout[order_[0]]), kLineFloats));
}

double Contiguity::slowdown(const Extents& size) const {
  double piece = innermost_step_;
  for (int i = 0; i < rank_; ++i) {
    piece *= real(size[order_[i]]);
    if (size[order_[i]] < total_[order_[i]]) return 1 + blocking::tiles::kPieceFloats / piece;
  }
  return 1;
}

}  // namespace cliffless::conv
