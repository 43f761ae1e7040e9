#include "cpu/runtime/team.h"

#include <atomic>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace cliffless {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t kPlainMode = 0x1f80;  // Every exception masked, round to nearest.
constexpr std::uint64_t kFlushBits = 0x8040;  // Flush to zero, denormals are zero.
std::uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#else
constexpr std::uint64_t kPlainMode = 0;  // No traps, round to nearest.
constexpr std::uint64_t kFlushBits = std::uint64_t{1} << 24;
std::uint64_t read_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}
void write_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

// A worker that runs at a third of the others' speed still finishes with them.
constexpr Index kRunsPerWorker = 3;

}  // namespace

KernelFloatMode::KernelFloatMode(Subnormals subnormals) : saved_(read_mode()) {
  write_mode(subnormals == Subnormals::kFlushed ? kPlainMode | kFlushBits : kPlainMode);
}

KernelFloatMode::~KernelFloatMode() { write_mode(saved_); }

TaskShares::TaskShares(Index tasks, int workers)
    : workers_(workers), count_(std::min(workers, kMostShares)) {
  for (int share = 0; share < count_; ++share) {
    const Range own = even_part(share, count_, tasks);
    shares_[share] = {own.begin, own.end};
  }
}

Range TaskShares::claim(int share) {
  const std::atomic_ref<Index> unclaimed(shares_[share].unclaimed);
  const Index end = shares_[share].end;
  const Index runs = kRunsPerWorker * ceil_div(workers_, count_);
  Range run{unclaimed.load(std::memory_order_relaxed)};
  do {
    run.end = std::min(end, run.begin + 1 + (end - run.begin) / runs);
  } while (!run.empty() &&
           !unclaimed.compare_exchange_weak(run.begin, run.end, std::memory_order_relaxed));
  return run;
}

Team::Team(Executor* executor, int workers) : executor_(executor), workers_(workers) {
  if (workers_ == 1) return;
  if (executor_ == nullptr) executor_ = &ThreadPool::shared();
  workers_ = std::clamp(executor_->threads(), 1, workers_);
}

}  // namespace cliffless
