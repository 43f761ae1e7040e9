#pragma once

#include <vector>

#include "onnxruntime/model.h"

namespace cliffless::ort {

using Claim = std::vector<const OrtNode*>;

// Sets of nodes that the engine can run, each as one piece: no path leaves a set and returns to it.
// A set needs a convolution, unless `claims_all`. ONNX Runtime is as fast on the rest, and each
// border costs a change of layout.
std::vector<Claim> find_claims(const OrtGraph* graph, bool claims_all);

}  // namespace cliffless::ort
