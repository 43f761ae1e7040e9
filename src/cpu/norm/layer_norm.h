#pragma once

#include <memory>

#include "base/grid.h"
#include "base/number.h"
#include "cpu/cost/model.h"
#include "cpu/runtime/operation.h"

namespace cliffless {

// Normalises along the last axis. The weight and the bias are dense. The mean and the inverse
// deviation are dense too, and have the shape of the other axes.
struct LayerNormLayout {
  grid::Shape shape;
  grid::Shape input;
  grid::Shape output;                             // Going back, of its gradient.
  grid::Shape grad_input;                         // Empty going forward.
  NumberType type = NumberType::kFloat32;         // Of those three.
  NumberType vector_type = NumberType::kFloat32;  // Of all other tensors.
};

// Takes the input, weight, bias, output, mean and inverse deviation. All but the input and the
// output may be absent.
std::unique_ptr<Operation> plan_layer_norm(const LayerNormLayout& layout, double epsilon,
                                           const cost::Model& model);

// Takes the output's gradient, the input, mean, inverse deviation and weight, and the gradients of
// the input, weight and bias. The last four may be absent.
std::unique_ptr<Operation> plan_layer_norm_backward(const LayerNormLayout& layout,
                                                    const cost::Model& model);

}  // namespace cliffless
