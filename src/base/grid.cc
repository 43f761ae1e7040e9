#include "base/grid.h"

#include <cstdlib>
#include <numeric>

#include "base/text.h"

namespace cliffless::grid {

Sizes widened(const Dims& dims, Index filler) {
  Sizes sizes;
  sizes.fill(filler);
  std::copy_backward(dims.begin(), dims.end(), sizes.end());
  return sizes;
}

Sizes dense_steps(const Sizes& size) {
  Sizes steps;
  std::exclusive_scan(size.rbegin(), size.rend(), steps.rbegin(), Index{1}, std::multiplies());
  return steps;
}

Sizes size_of(const Box& box) {
  Sizes size;
  std::ranges::transform(box, size.begin(), &Range::size);
  return size;
}

Index volume(const Sizes& size) { return size[0] * size[1] * size[2] * size[3] * size[4]; }

Index offset(const Box& box, const Sizes& steps) {
  Index total = 0;
  for (int axis = 0; axis < kAxes; ++axis) total += box[axis].begin * steps[axis];
  return total;
}

Order memory_order(const Sizes& size, const Sizes& steps) {
  Order order{0, 1, 2, 3, 4};
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    return size[axis] == 1 ? INT64_MAX : std::abs(steps[axis]);
  });
  return order;
}

Merged::Merged(const Shape& shape, const std::vector<Shape>& strides, std::size_t leader, int most)
    : size(widened({}, 1)), steps(strides.size(), Sizes{}) {
  for (const Shape& each : strides) {
    if (each.size() == shape.size()) continue;
    fail("a tensor has ", shape.size(), " axes, but ", each.size(), " strides");
  }
  std::vector<std::size_t> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  std::ranges::stable_sort(inner_first, {},
                           [&](std::size_t axis) { return std::abs(strides[leader][axis]); });
  int at = kAxes;
  for (const std::size_t axis : inner_first) {
    if (shape[axis] == 1) continue;
    bool continues = at < kAxes;
    for (std::size_t i = 0; continues && i < steps.size(); ++i) {
      continues = strides[i][axis] == steps[i][at] * size[at];
    }
    if (!continues) {
      if (--at < kAxes - most) fail("the strides leave more than ", most, " separate axes");
      for (std::size_t i = 0; i < steps.size(); ++i) steps[i][at] = strides[i][axis];
    }
    size[at] *= shape[axis];
  }
}

void Tiles::limit(Index most_elements) {
  for (int axis = 0; axis < kAxes && volume(size) > most_elements; ++axis) {
    const Index slice = volume(size) / size[axis];
    size[axis] = even_piece(total[axis], most_elements / slice, axis == kInner ? kLineFloats : 1);
  }
}

Index Tiles::count() const {
  Index tiles = volume(total) > 0 ? 1 : 0;
  for (int axis = 0; axis < kAxes && tiles > 0; ++axis) tiles *= ceil_div(total[axis], size[axis]);
  return tiles;
}

Box Tiles::at(Index index) const {
  Box box;
  for (int axis = kInner; axis >= 0; --axis) {
    box[axis] = {0, total[axis]};
    if (size[axis] == total[axis]) continue;
    const Index tiles = ceil_div(total[axis], size[axis]);
    box[axis] = piece(index % tiles, size[axis], total[axis]);
    index /= tiles;
  }
  return box;
}

}  // namespace cliffless::grid
