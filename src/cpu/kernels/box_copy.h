#pragma once

#include "base/grid.h"
#include "cpu/kernels/copy.h"

namespace cliffless::kernels {

inline StridedCopy box_copy(FarSide far_side, const grid::Sizes& size, const grid::Sizes& from,
                            const grid::Sizes& to) {
  const auto axis = [&](int i) { return CopyAxis{size[i], from[i], to[i]}; };
  return {far_side, {axis(4), axis(3), axis(2), axis(1), axis(0)}};
}

}  // namespace cliffless::kernels
