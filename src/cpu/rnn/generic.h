#pragma once

#include <memory>

#include "cliffless/number.h"
#include "cliffless/rnn.h"
#include "cpu/cost/model.h"
#include "cpu/runtime/operation.h"

namespace cliffless::rnn {

// The time loop of one direction of one layer, given the input's products, in float32 or float64.
//
// A second derivative is the forward and the backward pass in dual numbers. With the cotangents of
// the gradients as the operands' tangents, the outputs' tangents are the derivatives by the
// outputs' gradients, and, as the Hessian is symmetric, the gradients' tangents are those by the
// operands.
struct GenericProblem {
  NumberType type = NumberType::kFloat64;
  RnnCell cell = RnnCell::kLstm;
  Index steps = 1;
  Index batch = 1;
  Index hidden = 1;
  int order = 0;  // Of the derivative.
};

// The operation takes five groups of contiguous tensors, any of which may be absent, for zero:
//   5 operands   drives (steps × batch × gates * hidden), hidden and cell state, weight and bias
//   2 gradients  of the outputs, which are each step's hidden state and the last cell state
//   5 tangents   of the operands
//   2 results    the outputs, or at order 2 their tangents
//   5 results    the operands' gradients, or at order 2 their tangents
// and then a mask of bytes, steps × batch, in which zero keeps a sample's state.
inline constexpr std::size_t kGenericTensors = 20;

std::unique_ptr<Operation> plan_generic(const GenericProblem& problem, const cost::Model& model);

}  // namespace cliffless::rnn
