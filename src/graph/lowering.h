#pragma once

#include "graph/program.h"
#include "graph/shapes.h"

namespace cliffless::graph {

// The strides of the caller's tensors.
struct Boundary {
  std::vector<Dims> inputs;
  std::vector<Dims> outputs;

  bool operator==(const Boundary&) const = default;
};

// Plans a graph that rewrite() has made.
Program lower(const ShapedGraph& graph, const Boundary& boundary, Context context);

}  // namespace cliffless::graph
