#pragma once

#include <cstdint>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// `total` rows in the fewest blocks of at most `most`, as even as can be: `long_blocks` of
// size + 1, then `short_blocks` of `size`. A tiny last block would leave the FMA units idle.
struct EvenBlocks {
  EvenBlocks(Index total, int most) {
    // 32-bit division is several times faster on older processors.
    const auto rows = static_cast<std::uint32_t>(total);
    const std::uint32_t count = (rows + most - 1) / static_cast<std::uint32_t>(most);
    size = static_cast<int>(rows / count);
    long_blocks = rows % count;
    short_blocks = count - long_blocks;
  }

  Index count() const { return long_blocks + short_blocks; }
  int size_of(Index block) const { return block < long_blocks ? size + 1 : size; }

  int size;
  Index long_blocks;
  Index short_blocks;
};

}  // namespace cliffless::kernels
