#pragma once

#include "cliffless/norm.h"
#include "cliffless/number.h"
#include "cpu/norm/fusion.h"

namespace cliffless {

namespace kernels {
struct Table;
}

// Makes plans. Tests call it to choose the kernels.
struct NormPlanner {
  // `table`, if given, replaces the kernels of the machine's instruction set.
  static NormPlan plan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                       const Machine& machine, const kernels::Table* table,
                       NumberType type = NumberType::kFloat32);  // Of all but the vectors.

  // The pieces that threads share out at a time.
  static bool is_staged(const NormPlan& plan);
  static void forward(const NormPlan& plan, const NormForward& tensors, const norm::Fusion& fusion,
                      const Resources& resources);
  static void backward(const NormPlan& plan, const NormBackward& tensors,
                       const norm::Fusion& fusion, const Resources& resources);
  static Index tasks(const NormPlan& plan);
};

}  // namespace cliffless
