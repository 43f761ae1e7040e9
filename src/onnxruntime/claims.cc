#include "onnxruntime/claims.h"

#include <algorithm>
#include <map>

#include "graph/shapes.h"
#include "onnxruntime/builder.h"

namespace cliffless::ort {
namespace {

// ONNX Runtime turns a layer with dequantised operands into an integer one.
bool is_quantised(const Node& node) {
  return std::ranges::any_of(node.inputs, [](const Edge& edge) {
    const OrtNode* const producer = edge.exists() ? edge.producer() : nullptr;
    return producer != nullptr && Node(producer).type.ends_with("DequantizeLinear");
  });
}

// Where the sizes are known, the engine must also accept them, and agree on the results'.
bool can_run(const Node& node) try {
  Builder builder(/*copies_constants=*/false);
  translate(node, builder);
  std::vector<Dims> shapes;
  for (const Edge& input : builder.inputs) shapes.push_back(to_dims(input.shape()));
  for (const Edge& output : node.outputs) {
    if (output.exists()) builder.graph.output(builder.take(output));
  }
  const auto is_known = [](const auto& shape) {
    return shape.size() > 0 && std::ranges::min(shape) >= 0;
  };
  if (std::ranges::all_of(shapes, is_known)) {
    const graph::ShapedGraph shaped(builder.graph, shapes);
    const Edge first = node.output(0);
    if (first.exists() && is_known(first.shape())) {
      require(shaped.shape(builder.graph.outputs().front()) == to_dims(first.shape()));
    }
  }
  return !is_quantised(node);
} catch (const std::logic_error&) {  // An Error, or a list that is too short.
  return false;
}

}  // namespace

// A node's *round* counts how often a path to it has left the nodes that we can run. Those of one
// round make a set.
std::vector<Claim> find_claims(const OrtGraph* graph, bool claims_all) {
  struct Set {
    Claim nodes;
    bool has_convolution = false;
  };
  struct Made {
    int round;
    bool is_ours;
  };
  std::map<int, Set> sets;
  std::map<std::string, Made> values;
  for (const Node& node : nodes_of(graph)) {
    Made made{0, can_run(node)};
    for (const std::vector<Edge>& edges : {node.inputs, node.implicit_inputs()}) {
      for (const Edge& edge : edges) {
        const auto source = edge.exists() ? values.find(edge.name()) : values.end();
        if (source == values.end()) continue;
        const bool leaves = source->second.is_ours && !made.is_ours;
        made.round = std::max(made.round, source->second.round + (leaves ? 1 : 0));
      }
    }
    for (const Edge& edge : node.outputs) {
      if (edge.exists()) values[edge.name()] = made;
    }
    if (!made.is_ours) continue;
    sets[made.round].nodes.push_back(node.handle());
    sets[made.round].has_convolution |= node.type.starts_with("Conv");
  }
  std::vector<Claim> claims;
  for (auto& [round, set] : sets) {
    if (claims_all || set.has_convolution) claims.push_back(std::move(set.nodes));
  }
  return claims;
}

}  // namespace cliffless::ort
