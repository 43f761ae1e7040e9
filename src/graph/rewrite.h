#pragma once

#include "graph/shapes.h"

namespace cliffless::graph {

// An equal graph without batch norms or weight norms, in which each layer has taken in the padding
// before it and the constant scales and shifts after it. It holds for any inputs with as many axes.
ShapedGraph rewrite(const ShapedGraph& given, std::span<const Dims> inputs);

}  // namespace cliffless::graph
