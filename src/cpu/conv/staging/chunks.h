#pragma once

#include "cpu/conv/driver.h"
#include "cpu/conv/staging/input_stage.h"

namespace cliffless::conv {

// Takes a tile of a correlation through its input channels, tiling.size[kIn] at a time. It stages
// each chunk, and has what comes next fetched while the kernels work.
class Chunks {
 public:
  // Whether outputs are written at the end of their task, as it goes, or past the cache.
  enum class Writes : std::uint8_t { kStaged, kInPlace, kStreamed };

  struct Chunk {
    Box box;
    const float* in;
    kernels::Epilogue epilogue;
    kernels::Prefetcher* prefetcher;  // Null if there is nothing worth fetching.
  };

  Chunks(const Job& job, const InputStage& input, const Tiling& tiling, Writes writes)
      : job_(job), input_(input), tiling_(tiling), writes_(writes) {}

  // Fetching costs a few percent, which only tensors beyond the last cache repay.
  static bool fetching_pays(const Job& job, bool stages_input);

  template <class Visit>
  void for_each(const Operands& operands, const Tile& tile, InputStage::Memory& memory,
                const Visit& visit) {
    Box box = tile.box;
    const Index count = tiling_.count(kIn);
    for (Index index = 0; index < count; ++index) {
      box[kIn] = piece(index, tiling_.size[kIn], job_.problem.in_channels);
      visit(Chunk{box, input_.load(operands.in, box, memory), tile.epilogue.for_part(index, count),
                  start_fetching(operands, tile.task, box)});
    }
  }

 private:
  kernels::Prefetcher* start_fetching(const Operands& operands, Task task, const Box& box);
  void add_outputs(const float* out, const Box& box);

  const Job& job_;
  const InputStage& input_;
  const Tiling& tiling_;
  Writes writes_;
  kernels::Prefetcher prefetcher_;
};

}  // namespace cliffless::conv
