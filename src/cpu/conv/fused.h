#pragma once

#include <functional>
#include <optional>

#include "base/grid.h"
#include "cliffless/conv.h"
#include "cpu/conv/use.h"
#include "cpu/kernels/epilogue.h"

namespace cliffless::conv {

struct FusedCall {
  const float* input = nullptr;
  const float* weight = nullptr;
  const float* packed = nullptr;  // What pack() made, if the plan keeps its weights.
  float* output = nullptr;
  kernels::Epilogue epilogue;
  // Gets each finished box of the output, and the number of the worker that made it.
  std::function<void(const grid::Box&, int)> finish;
};

// A forward pass as a part of a graph, which has checked the tensors.
class FusedConv {
 public:
  FusedConv(const ConvProblem& problem, const ConvStrides& strides, const ConvOptions& options,
            Use use);

  std::string describe() const { return plan_.describe(); }
  std::size_t workspace_bytes() const { return plan_.workspace_bytes(); }
  int workers() const;

  // Plans with the same packing() can share what they pack of one weight.
  std::string packing() const;
  Index packed_floats() const;
  bool pack(const float* weight, float* packed, const Resources& resources) const;

  // Boxes have the batch, three spatial axes, some of which may have been merged, and the channels.
  grid::Sizes extents() const;
  // Of a tensor with the output's shape. Empty if its spatial axes do not merge in the same way.
  std::optional<grid::Sizes> steps_of(const Dims& strides) const;

  void run(const FusedCall& call, const Resources& resources) const;

 private:
  ConvPlan plan_;
};

}  // namespace cliffless::conv
