#pragma once

// Tensors as boxes of five axes, outermost first, and tiles of them.

#include <array>
#include <utility>
#include <vector>

#include "base/arithmetic.h"

namespace cliffless::grid {

inline constexpr int kAxes = 5;
inline constexpr int kInner = kAxes - 1;

using Sizes = std::array<Index, kAxes>;  // Or steps.
using Box = std::array<Range, kAxes>;
using Order = std::array<int, kAxes>;  // Axes, outermost first.
using Shape = std::vector<Index>;      // Or strides, of any rank.

// Any missing axes come first, and get `filler`.
Sizes widened(const Dims& dims, Index filler);

Sizes dense_steps(const Sizes& size);
Sizes size_of(const Box& box);
Index volume(const Sizes& size);
Index offset(const Box& box, const Sizes& steps);

// As a tensor with these steps lies in memory. Axes of one element come first.
Order memory_order(const Sizes& size, const Sizes& steps);

template <class T>
std::array<T, kAxes> reordered(const std::array<T, kAxes>& values, const Order& order) {
  std::array<T, kAxes> result{};
  for (int axis = 0; axis < kAxes; ++axis) result[axis] = values[order[axis]];
  return result;
}

// Tensors of one shape, with as few axes as their strides allow.
struct Merged {
  // Takes the axes in the order of strides[leader]. Throws Error if more than `most` are left.
  Merged(const Shape& shape, const std::vector<Shape>& strides, std::size_t leader,
         int most = kAxes);

  Sizes size;
  std::vector<Sizes> steps;
};

// A box cut into equal tiles.
struct Tiles {
  explicit Tiles(const Sizes& whole) : total(whole), size(whole) {}

  // Cuts the outer axes first, which keeps a tile's memory in long runs.
  void limit(Index most_elements);

  Index count() const;
  Box at(Index index) const;  // The inner axes vary fastest.

  Sizes total;
  Sizes size;
};

// Calls visit(from, to) with the offsets of each element of two boxes.
template <int kAxis = 0, class Visit>
void for_each_offset(const Sizes& size, const Sizes& from_steps, const Sizes& to_steps,
                     const Visit& visit, Index from = 0, Index to = 0) {
  if constexpr (kAxis == kAxes) {
    visit(from, to);
  } else {
    for (Index i = 0; i < size[kAxis]; ++i, from += from_steps[kAxis], to += to_steps[kAxis]) {
      for_each_offset<kAxis + 1>(size, from_steps, to_steps, visit, from, to);
    }
  }
}

}  // namespace cliffless::grid
