#include "cpu/conv/fused.h"

#include "base/text.h"
#include "cpu/conv/candidates.h"
#include "cpu/conv/plan_state.h"

namespace cliffless::conv {

FusedConv::FusedConv(const ConvProblem& problem, const ConvStrides& strides,
                     const ConvOptions& options, Use use)
    : plan_(ConvPlanner::candidates(problem, ConvPass::kForward, strides, options, {.use = use}, 1)
                .front()) {}

int FusedConv::workers() const { return ConvPlanner::state(plan_).workers; }

std::string FusedConv::packing() const {
  const auto& state = ConvPlanner::state(plan_);
  const Correlation& problem = state.job.problem;
  std::string key = text(state.chosen.schedule->packing_name(), ' ', problem.weight_origin);
  const Extents size = weight_extents(problem, problem.extents());
  for (int dim = 0; dim < kDims; ++dim) {
    key += ' ' + std::to_string(size[dim]) + ':' + std::to_string(problem.weight[dim]);
  }
  return key;
}

Index FusedConv::packed_floats() const {
  return ConvPlanner::state(plan_).chosen.schedule->packed_floats();
}

bool FusedConv::pack(const float* weight, float* packed, const Resources& resources) const {
  const auto& state = ConvPlanner::state(plan_);
  return state.chosen.schedule->pack(weight + state.job.problem.weight_origin, packed,
                                     Team(resources.executor, state.workers),
                                     Arena(resources.workspace.data()));
}

grid::Sizes FusedConv::extents() const {
  const Extents size = ConvPlanner::state(plan_).job.problem.extents();
  return {size[kBatch], size[kDepth], size[kHeight], size[kWidth], size[kGroup] * size[kOut]};
}

// The lowering drops axes of one element, and merges neighbours.
std::optional<grid::Sizes> FusedConv::steps_of(const Dims& strides) const {
  const Dims& shape = ConvPlanner::state(plan_).output_shape;
  const grid::Sizes size = extents();
  grid::Sizes steps{strides[0], 0, 0, 0, strides[1]};
  std::size_t axis = shape.size();
  for (int dim = kWidth; dim >= kDepth; --dim) {
    for (Index covered = 1; covered < size[dim]; covered *= shape[axis]) {
      if (shape[--axis] == 1) continue;
      if (covered == 1) steps[dim] = strides[axis];
      if (strides[axis] != steps[dim] * covered) return std::nullopt;
    }
  }
  return steps;
}

void FusedConv::run(const FusedCall& call, const Resources& resources) const {
  const auto& state = ConvPlanner::state(plan_);
  const Index channels = state.job.problem.out_channels;
  const auto finish = [&](const Box& box, int worker) {
    const Index together = box[kOut].size() == channels ? box[kGroup].size() : 1;
    for (Index group = box[kGroup].begin; group < box[kGroup].end; group += together) {
      const Range own{group * channels + box[kOut].begin,
                      (group + together - 1) * channels + box[kOut].end};
      call.finish({box[kBatch], box[kDepth], box[kHeight], box[kWidth], own}, worker);
    }
  };
  Operands operands{call.input, call.weight, call.output, call.epilogue, call.packed};
  if (call.finish) operands.finish = std::ref(finish);
  if (call.packed == nullptr) return state.run(operands, 1, resources);
  operands.other += state.job.problem.weight_origin;
  state.chosen.schedule->run(operands, Team(resources.executor, state.workers),
                             Arena(resources.workspace.data()));
}

}  // namespace cliffless::conv
