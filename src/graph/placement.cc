#include "graph/placement.h"

namespace cliffless::graph {

Placement::Placement(const ShapedGraph& graph, std::span<const Dims> output_strides)
    : graph_(graph), places_(graph.size()), homes_(graph.size()) {
  for (const Value value : graph.graph().outputs()) {
    const Index index = std::ssize(outputs_);
    outputs_.push_back(
        add_buffer({Buffer::Kind::kOutput, index}, graph.shape(value), output_strides[index]));
    homes_[value].fixed = outputs_.back();
  }
  const std::vector<int> uses = count_uses(graph.graph());
  for (Value whole = graph.size() - 1; whole >= 0; --whole) {
    const auto* const concat = graph.as<op::Concat>(whole);
    if (concat == nullptr || uses[whole] == 0) continue;
    const std::size_t axis = axis_in(graph.shape(whole), concat->axis);
    Index first = 0;
    for (const Value part : graph.node(whole).operands) {
      if (!homes_[part].fixed.exists()) homes_[part] = {{}, whole, axis, first};
      first += graph.shape(part)[axis];
    }
  }
}

Place Placement::add_buffer(const Buffer& buffer, const Dims& shape, const Dims& strides) {
  buffers_.push_back(buffer);
  return {static_cast<int>(buffers_.size()) - 1, 0, shape, strides};
}

Place Placement::fresh(const Dims& shape, const Dims& order) {
  return add_buffer({Buffer::Kind::kArena, elements_of(shape)}, shape, dense_strides(shape, order));
}

Place Placement::make(Value value, const Dims& order) {
  const Home& home = homes_[value];
  Place& place = places_[value];
  if (place.exists()) return place;
  if (home.fixed.exists()) return place = home.fixed;
  if (home.whole == kAbsent) return place = fresh(graph_.shape(value), order);
  const Index count = graph_.shape(value)[home.axis];
  return place = make(home.whole, order).narrowed(home.axis, home.first, count);
}

}  // namespace cliffless::graph
