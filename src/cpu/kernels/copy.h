#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "cpu/kernels/kernels.h"

namespace cliffless::kernels {

// Which end of a copy is the caller's memory, and so is best walked in address order.
enum class FarSide : std::uint8_t { kSource, kTarget };

// A copy between two strided arrays, arranged for the copy kernel. It does all staging and packing.
class StridedCopy {
 public:
  StridedCopy(FarSide far_side, std::initializer_list<CopyAxis> axes);

  void run(const Table& table, const float* from, float* to) const;

  // The calls of the kernel that it comes to.
  const CopyBlock& block() const { return block_; }
  double blocks() const;

 private:
  static constexpr int kMaxAxes = 10;

  void add(CopyAxis axis);
  void merge_axes();
  CopyAxis take(int axis);
  void choose_block(FarSide far_side);

  std::array<CopyAxis, kMaxAxes> outer_;  // Innermost first.
  int rank_ = 0;
  CopyBlock block_;
  Index from_offset_ = 0;
  Index to_offset_ = 0;
  bool empty_ = false;
};

}  // namespace cliffless::kernels
