#pragma once

#include "base/grid.h"
#include "base/number.h"
#include "cpu/kernels/copy.h"

namespace cliffless::kernels {

// Copies rows between float32 and a short type, rounding to the nearest, and ties to even.
struct Conversion {
  const float* from = nullptr;
  float* to = nullptr;
  NumberType type = NumberType::kBfloat16;
  bool widens = true;  // Otherwise `to` has the short type.
  CopyAxis along;
  CopyAxis rows;
};

// The numbers of a box.
template <class Float>
struct Numbers {
  Float* data;
  NumberType type;
  grid::Sizes steps;
};

// One of the two must be float32. This is the only way in which a short type is read or written.
void convert(const Table& table, const grid::Sizes& size, const Numbers<const float>& from,
             const Numbers<float>& to);

}  // namespace cliffless::kernels
