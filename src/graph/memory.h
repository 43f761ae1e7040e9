#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "cliffless/tensor.h"

namespace cliffless::graph {

// Untouched memory that starts on a cache line, and if it is large, on a huge page.
std::shared_ptr<float> allocate_floats(Index count);

// Something that must have memory of its own from step `first` to step `last`.
struct Lifetime {
  Index floats = 0;
  int first = INT32_MAX;
  int last = -1;
  Index offset = 0;
};

// Sets the offsets, and returns the floats that all take together.
Index share_arena(std::span<Lifetime> lifetimes);

// Lends each run an arena. All runners share one pool, so that the parts of a model reuse the same
// warm memory. It goes with the last of them.
class ArenaPool;
std::shared_ptr<ArenaPool> shared_arena_pool();

class ArenaLoan {
 public:
  ArenaLoan(ArenaPool& pool, Index floats);
  ArenaLoan(const ArenaLoan&) = delete;
  ArenaLoan& operator=(const ArenaLoan&) = delete;
  ~ArenaLoan();

  float* data() const { return data_.get(); }

 private:
  ArenaPool& pool_;
  std::shared_ptr<float> data_;
  Index floats_ = 0;
};

}  // namespace cliffless::graph
