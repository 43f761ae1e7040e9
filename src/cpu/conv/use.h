#pragma once

namespace cliffless::conv {

// How a graph uses a forward pass.
struct Use {
  bool keeps_weights = false;     // They are packed once, so that costs nothing.
  bool has_cold_weights = false;  // Each run reads them from memory.
  bool has_tail = false;          // Each finished tile is read again, and should be in cache.
};

}  // namespace cliffless::conv
