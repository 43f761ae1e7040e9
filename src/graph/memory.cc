#include "graph/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "base/arithmetic.h"

namespace cliffless::graph {

std::shared_ptr<float> allocate_floats(Index count) {
  constexpr Index kHugePage = 2 << 20;
  const Index bytes = std::max<Index>(count, 1) * kFloatBytes;
  const auto alignment = static_cast<std::size_t>(bytes >= kHugePage ? kHugePage : kLineBytes);
  void* data = nullptr;
  if (posix_memalign(&data, alignment, static_cast<std::size_t>(bytes)) != 0)
    throw std::bad_alloc();
  if (bytes >= kHugePage) {
    madvise(data, static_cast<std::size_t>(bytes / kHugePage * kHugePage), MADV_HUGEPAGE);
  }
  return {static_cast<float*>(data), std::free};
}

// The largest goes first, and each to the lowest gap among those that live at the same time.
Index share_arena(std::span<Lifetime> lifetimes) {
  std::vector<Lifetime*> waiting;
  for (Lifetime& each : lifetimes) {
    if (each.last >= 0) waiting.push_back(&each);
  }
  std::ranges::stable_sort(waiting, std::greater(), &Lifetime::floats);
  std::vector<const Lifetime*> placed;  // By offset.
  Index total = 0;
  for (Lifetime* const next : waiting) {
    next->floats = odd_lines(next->floats);
    for (const Lifetime* const other : placed) {
      if (other->last < next->first || next->last < other->first) continue;
      if (next->offset + next->floats <= other->offset) break;
      next->offset = std::max(next->offset, other->offset + other->floats);
    }
    placed.insert(std::ranges::upper_bound(placed, next->offset, {}, &Lifetime::offset), next);
    total = std::max(total, next->offset + next->floats);
  }
  return total;
}

class ArenaPool {
 public:
  std::mutex mutex;
  std::multimap<Index, std::shared_ptr<float>> idle;  // By size.
};

std::shared_ptr<ArenaPool> shared_arena_pool() {
  static std::mutex mutex;
  static std::weak_ptr<ArenaPool> latest;
  const std::lock_guard lock(mutex);
  std::shared_ptr<ArenaPool> pool = latest.lock();
  if (pool == nullptr) latest = pool = std::make_shared<ArenaPool>();
  return pool;
}

// One that is too small is replaced, so there are never more arenas than there were runs at once.
ArenaLoan::ArenaLoan(ArenaPool& pool, Index floats) : pool_(pool) {
  {
    const std::lock_guard lock(pool.mutex);
    if (!pool.idle.empty()) {
      auto largest = pool.idle.extract(std::prev(pool.idle.end()));
      floats_ = largest.key();
      data_ = std::move(largest.mapped());
    }
  }
  if (data_ != nullptr && floats_ >= floats) return;
  data_.reset();
  floats_ = floats;
  data_ = allocate_floats(floats);
}

ArenaLoan::~ArenaLoan() {
  const std::lock_guard lock(pool_.mutex);
  try {
    pool_.idle.emplace(floats_, std::move(data_));
  } catch (const std::bad_alloc&) {  // Then it is freed.
  }
}

}  // namespace cliffless::graph
