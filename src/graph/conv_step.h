#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cliffless/conv.h"
#include "cpu/runtime/operation.h"
#include "graph/place.h"
#include "problem/map.h"

namespace cliffless::graph {

// Packed weights, by what they were made from and how. The plans that use them keep them alive.
using PackedWeights = std::map<std::string, std::weak_ptr<float>>;

// What making a plan needs.
struct Context {
  ConvOptions options;
  Executor* executor = nullptr;  // Packs the weights.
  PackedWeights* packed = nullptr;
  bool has_cold_weights = false;  // All weights together outgrow the last cache.
};

// A convolution, and the elementwise steps that follow while each tile is still in cache.
struct ConvSpec {
  enum Tensor : std::uint8_t { kInput, kWeight, kBias, kOutput, kFirstExtra };

  ConvProblem problem;
  std::vector<Place> tensors;              // The extra ones have the output's shape.
  const float* constant_weight = nullptr;  // Null if it may change between runs.
  std::optional<MapStep> clamp;            // Comes first, and is done in registers.
  std::vector<MapStep> tail;               // Its inputs are the output, and the extra tensors.
};

std::unique_ptr<Operation> plan_conv_step(const ConvSpec& spec, const Context& context);

}  // namespace cliffless::graph
