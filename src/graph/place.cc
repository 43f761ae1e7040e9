#include "graph/place.h"

#include <algorithm>
#include <cstdlib>

#include "graph/shapes.h"

namespace cliffless::graph {

Place Place::permuted(const Dims& order) const {
  Place view{buffer, offset};
  for (const Index axis : order) {
    view.shape.push_back(shape[axis_in(shape, axis)]);
    view.strides.push_back(strides[axis_in(shape, axis)]);
  }
  return view;
}

Place Place::narrowed(std::size_t axis, Index first, Index count, Index step) const {
  Place view = *this;
  view.offset += first * strides[axis];
  view.shape[axis] = count;
  if (count > 1) view.strides[axis] *= step;
  return view;
}

Place Place::broadcast_to(const Dims& target) const {
  Place view{buffer, offset, target, filled(target.size() - shape.size(), 0)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    view.strides.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  }
  return view;
}

// From the last axis on, each run of evenly stepped old axes must make whole new ones.
std::optional<Place> Place::reshaped(const Dims& target) const {
  Place view{buffer, offset, target, filled(target.size(), 1)};
  if (elements_of(target) == 0) return view;
  std::size_t old = shape.size();
  Index left = 1;  // Of the run at hand, in steps of `step`.
  Index step = 1;
  for (std::size_t axis = target.size(); axis-- > 0;) {
    while (left % target[axis] != 0) {
      if (shape[--old] == 1) continue;
      if (left == 1) step = strides[old];
      if (strides[old] != step * left) return std::nullopt;
      left *= shape[old];
    }
    view.strides[axis] = step;
    step *= target[axis];
    left /= target[axis];
  }
  return view;
}

bool Place::is_contiguous() const {
  const std::optional<Place> flat = reshaped({elements_of(shape)});
  return flat && (flat->shape[0] <= 1 || flat->strides[0] == 1);
}

Dims Place::order() const {
  Dims axes = row_major(shape.size());
  std::stable_sort(&axes[0], &axes[0] + axes.size(), [&](Index a, Index b) {
    const auto distance = [&](Index axis) {
      const auto at = static_cast<std::size_t>(axis);
      return shape[at] == 1 || strides[at] == 0 ? INT64_MAX : std::abs(strides[at]);
    };
    return distance(a) > distance(b);
  });
  return axes;
}

Dims row_major(std::size_t rank) {
  Dims order;
  while (order.size() < rank) order.push_back(std::ssize(order));
  return order;
}

Dims channels_last(std::size_t rank) {
  Dims order = row_major(rank);
  std::rotate(&order[1], &order[2], &order[0] + rank);
  return order;
}

Dims dense_strides(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  Index step = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const auto axis = static_cast<std::size_t>(order[i]);
    strides[axis] = step;
    step *= std::max<Index>(shape[axis], 1);
  }
  return strides;
}

}  // namespace cliffless::graph
