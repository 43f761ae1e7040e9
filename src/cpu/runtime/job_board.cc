#include "cpu/runtime/job_board.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <exception>

namespace cliffless {
namespace {

using Clock = std::chrono::steady_clock;

// Bridges the gap between two layers called from Python; a sleeper takes tens of µs to wake.
constexpr std::chrono::microseconds kHelperSpin{200};
// Covers the usual imbalance between workers. Short, since the straggler may need this very core.
constexpr std::chrono::microseconds kCallerSpin{50};
// About a microsecond of polling between looks at the clock.
constexpr int kPollsPerRound = 32;
// Each thread wakes this many more, so that the caller does not pay for waking them all.
constexpr int kWakeFanOut = 2;

// A futex, unlike a mutex, cannot be inherited in a locked state by a forked child.
void sleep_while_equal(std::atomic<std::uint32_t>& word, std::uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(std::atomic<std::uint32_t>& word, int threads) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, threads, nullptr, nullptr, 0);
}

template <class Condition>
bool poll_one_round(Condition holds) {
  for (int poll = 0; poll < kPollsPerRound; ++poll) {
    if (holds()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  return false;
}

class HeldThreads final : public Executor {
 public:
  explicit HeldThreads(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }
  void run(int workers, Work work, void* context) override { board.run(workers, work, context); }

  JobBoard board;

 private:
  int threads_;
};

}  // namespace

// Returns a worker's number, or 0 if none is left: worker 0 is always the caller's. A thread gets
// its own number if it can, and so finds the data of its last call in its cache.
int JobBoard::Slot::claim(int own) {
  if (unclaimed.load() <= 0) return 0;
  const int left = unclaimed.fetch_sub(1);
  if (left <= 0) return 0;
  if (workers > kMostSeats) return left;
  const auto take = [&](int worker) {
    return !is_taken[worker].load() && !is_taken[worker].exchange(true);
  };
  if (own > 0 && own < workers && take(own)) return own;
  // There are as many numbers as claims, so one is free.
  int worker = workers - 1;
  while (!take(worker)) --worker;
  return worker;
}

void JobBoard::Slot::run_claimed(int worker) {
  work(context, worker);
  if (unfinished.fetch_sub(1) == 1 && caller_sleeps.load()) wake(unfinished, 1);
}

void JobBoard::Slot::wait_until_finished() {
  const Clock::time_point deadline = Clock::now() + kCallerSpin;
  do {
    if (poll_one_round([this] { return unfinished.load() == 0; })) return;
  } while (Clock::now() < deadline);
  caller_sleeps.store(true);
  while (const std::uint32_t left = unfinished.load()) sleep_while_equal(unfinished, left);
  caller_sleeps.store(false);
}

JobBoard::Slot* JobBoard::occupy_slot() {
  for (Slot& slot : slots_) {
    if (!slot.occupied.exchange(true, std::memory_order_acquire)) return &slot;
  }
  return nullptr;
}

void JobBoard::wake_helpers(int wanted) {
  if (wanted > 0 && sleepers_.load() > 0) wake(posts_, std::min(wanted, kWakeFanOut));
}

void JobBoard::wait_for_post(std::uint32_t seen) {
  const Clock::time_point deadline = Clock::now() + kHelperSpin;
  do {
    if (poll_one_round([&] { return posts_.load() != seen; })) return;
    sched_yield();  // The caller may be waiting for this core.
  } while (Clock::now() < deadline);
  ++sleepers_;
  while (posts_.load() == seen) sleep_while_equal(posts_, seen);
  --sleepers_;
}

void JobBoard::help(int own) {
  while (true) {
    const std::uint32_t seen = posts_.load();
    if (stopping_.load()) return;
    for (Slot& slot : slots_) {
      while (const int worker = slot.claim(own)) {
        wake_helpers(slot.unclaimed.load());
        slot.run_claimed(worker);
      }
    }
    wait_for_post(seen);
  }
}

void JobBoard::stop() {
  stopping_.store(true);
  ++posts_;
  if (sleepers_.load() > 0) wake(posts_, INT_MAX);
}

void JobBoard::run(int workers, Executor::Work work, void* context) {
  Slot* const slot = workers > 1 ? occupy_slot() : nullptr;
  if (slot == nullptr) {
    for (int worker = 0; worker < workers; ++worker) work(context, worker);
    return;
  }
  slot->workers = workers;
  slot->work = work;
  slot->context = context;
  for (int worker = 1; worker < std::min(workers, kMostSeats); ++worker) {
    slot->is_taken[worker].store(false, std::memory_order_relaxed);
  }
  slot->unfinished.store(workers, std::memory_order_relaxed);
  slot->unclaimed.store(workers - 1);
  ++posts_;
  wake_helpers(workers - 1);

  slot->run_claimed(0);
  while (const int worker = slot->claim(0)) slot->run_claimed(worker);
  slot->wait_until_finished();
  slot->occupied.store(false, std::memory_order_release);
}

void with_threads_held(Executor& executor, int workers,
                       const std::function<void(Executor&)>& body) {
  HeldThreads held(workers);
  if (workers == 1) return body(held);
  // The first to arrive leads, since an executor may run its workers one after another.
  std::atomic<int> leader{-1};
  std::exception_ptr error;
  auto work = [&](int worker) {
    if (int first = -1; !leader.compare_exchange_strong(first, worker)) {
      return held.board.help(worker == 0 ? first : worker);
    }
    try {
      body(held);
    } catch (...) {
      error = std::current_exception();
    }
    held.board.stop();
  };
  executor.run(
      workers, [](void* context, int worker) { (*static_cast<decltype(work)*>(context))(worker); },
      &work);
  if (error) std::rethrow_exception(error);
}

}  // namespace cliffless
