#pragma once

#include "graph/conv_step.h"
#include "graph/shapes.h"

namespace cliffless::graph {

// Computes all that depends on constants alone, and drops the nodes that are then needless.
Graph fold_constants(const ShapedGraph& graph, const Context& context);

}  // namespace cliffless::graph
