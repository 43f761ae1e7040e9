#include "graph/constants.h"

#include "graph/lowering.h"

namespace cliffless::graph {
namespace {

Node renamed(Node node, const std::vector<Value>& names) {
  for (Value& operand : node.operands) {
    if (operand != kAbsent) operand = names[operand];
  }
  return node;
}

// Marks the constant values that must be computed: those that other nodes take, through any views.
std::vector<bool> find_wanted(const ShapedGraph& graph, std::vector<bool>& is_kept) {
  std::vector<bool> is_wanted(graph.size());
  for (const Value value : graph.graph().outputs()) is_kept[value] = true;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (graph.as<op::Input>(value) != nullptr) is_kept[value] = true;
    if (!is_kept[value]) continue;
    const bool is_free = graph.as<op::Constant>(value) != nullptr ||
                         graph.as<op::Permute>(value) != nullptr ||
                         graph.as<op::Slice>(value) != nullptr;
    is_wanted[value] = graph.is_constant(value) && !is_free;
    if (is_wanted[value]) continue;
    for (const Value operand : graph.node(value).operands) {
      if (operand != kAbsent) is_kept[operand] = true;
    }
  }
  return is_wanted;
}

}  // namespace

Graph fold_constants(const ShapedGraph& graph, const Context& context) {
  std::vector<bool> is_kept(graph.size());
  const std::vector<bool> is_wanted = find_wanted(graph, is_kept);

  ShapedGraph constants({});
  Graph folded;
  std::vector<Value> in_constants(graph.size(), kAbsent);
  std::vector<Value> in_folded(graph.size(), kAbsent);
  Boundary boundary;
  std::vector<Tensor> results;
  for (Value value = 0; value < graph.size(); ++value) {
    if (graph.is_constant(value)) {
      const Node node = renamed(graph.node(value), in_constants);
      in_constants[value] = constants.add(node.op, node.operands);
    }
    if (is_wanted[value]) {
      const Dims shape = graph.shape(value);
      const std::shared_ptr<float> memory = allocate_floats(elements_of(shape));
      boundary.outputs.push_back(dense_strides(shape, row_major(shape.size())));
      results.push_back({memory.get(), shape, boundary.outputs.back()});
      constants.output(in_constants[value]);
      in_folded[value] = folded.constant(results.back(), memory);
    } else if (is_kept[value]) {
      const Node node = renamed(graph.node(value), in_folded);
      in_folded[value] = folded.add(node.op, node.operands);
    }
  }
  for (const Value value : graph.graph().outputs()) folded.output(in_folded[value]);
  PackedWeights packed;  // Their keys are addresses, which these may not outlive.
  Context own = context;
  own.packed = &packed;
  lower(constants, boundary, own).run({}, results, *shared_arena_pool(), context.executor);
  return folded;
}

}  // namespace cliffless::graph
