#pragma once

#include <span>

#include "graph/conv_step.h"

namespace cliffless::graph {

// A depthwise layer and its pointwise neighbours, run band by band so that what lies between them
// stays in L2. Each layer takes the whole output of the one before, which has no other user.
// The operation takes the layers' tensors in turn, but ignores those between.
// Null unless the layers suit that, and it pays.
std::unique_ptr<Operation> plan_chain(std::span<const ConvSpec> layers, const Context& context);

}  // namespace cliffless::graph
