#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"

namespace cliffless {

// Hands out cache-line aligned arrays from a workspace. Without memory it only counts, so the code
// that lays a workspace out also says how large it must be.
class Arena {
 public:
  Arena() = default;
  explicit Arena(std::byte* memory)
      : memory_(memory + (-reinterpret_cast<std::uintptr_t>(memory) & (kLineBytes - 1))) {}

  template <class T>
  T* take(Index count) {
    std::byte* const start = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * Index{sizeof(T)}, kLineBytes);
    return reinterpret_cast<T*>(start);
  }

  // The arena of one worker, each of which gets `bytes` of what this one has not handed out.
  Arena for_worker(int worker, Index bytes) const {
    return Arena(memory_ + used_ + worker * bytes);
  }

  // What a workspace at any alignment needs for the arrays taken so far.
  Index bytes() const { return used_ + kLineBytes; }

 private:
  std::byte* memory_ = nullptr;
  Index used_ = 0;
};

// The workspace that constructing a `Buffers` from `owner` takes.
template <class Buffers, class Owner>
Index bytes_of(const Owner& owner) {
  Arena counter;
  [[maybe_unused]] const Buffers buffers(owner, counter);
  return counter.bytes();
}

}  // namespace cliffless
