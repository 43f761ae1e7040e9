#pragma once

#include "cpu/conv/staging/input_stage.h"

namespace cliffless::conv {

// Says what a task of a correlation should fetch while it computes one chunk of input channels:
// the inputs of the chunk after it, and the outputs that are about to be written.
class LookAhead {
 public:
  // Whether outputs are written at the end of their task, as it goes, or past the cache.
  enum class Writes : std::uint8_t { kStaged, kInPlace, kStreamed };

  LookAhead(const Job& job, const InputStage& input, const Tiling& tiling, Writes writes)
      : job_(job), input_(input), tiling_(tiling), writes_(writes) {}

  // Fetching costs a few percent, which only tensors beyond the last cache repay.
  static bool pays(const Job& job, bool stages_input);

  // For the chunk `box` of `task`. Null if there is nothing worth fetching.
  kernels::Prefetcher* start(const Operands& operands, const TaskQueue& queue, Index task,
                             const Box& box);

 private:
  void add_outputs(const float* out, const Box& box);

  const Job& job_;
  const InputStage& input_;
  const Tiling& tiling_;
  Writes writes_;
  kernels::Prefetcher prefetcher_;
};

}  // namespace cliffless::conv
