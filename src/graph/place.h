#pragma once

#include <optional>

#include "cliffless/tensor.h"

namespace cliffless::graph {

// Where a value lies: a view into one of a program's buffers.
struct Place {
  int buffer = -1;  // None for an absent tensor.
  Index offset = 0;
  Dims shape;
  Dims strides;

  bool exists() const { return buffer >= 0; }
  bool operator==(const Place&) const = default;

  Place permuted(const Dims& order) const;
  Place narrowed(std::size_t axis, Index first, Index count, Index step = 1) const;
  Place broadcast_to(const Dims& target) const;
  std::optional<Place> reshaped(const Dims& target) const;  // Empty if that takes a copy.

  bool is_contiguous() const;
  Dims order() const;  // Its axes, outermost in memory first.

  template <class T>
  TensorView<T> at(T* data) const {
    return {data, shape, strides};
  }
};

// Orders of axes, outermost first.
Dims row_major(std::size_t rank);
Dims channels_last(std::size_t rank);

Dims dense_strides(const Dims& shape, const Dims& order);

}  // namespace cliffless::graph
