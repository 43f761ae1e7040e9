// A caller posts its job in a slot and starts on it. Helpers claim what workers they can, and the
// caller claims the rest, so it only ever waits for work that is already running. That makes nested
// calls safe, and a helper that gets no core costs nothing.

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "base/hidden.h"
#include "cliffless/error.h"
#include "cliffless/executor.h"
#include "cliffless/machine.h"

namespace cliffless {
namespace {

using Clock = std::chrono::steady_clock;
using Word = std::atomic<std::uint32_t>;

// Bridges the gap between two layers called from Python; a sleeper takes tens of µs to wake.
constexpr std::chrono::microseconds kHelperSpin{200};
// Covers the usual imbalance between workers. Short, since the straggler may need this very core.
constexpr std::chrono::microseconds kCallerSpin{50};
// About a microsecond of polling between looks at the clock.
constexpr int kPollsPerRound = 32;
// Each thread wakes this many more, so that the caller does not pay for waking them all.
constexpr int kWakeFanOut = 2;
// Jobs in flight. With more callers than this the cores are busy anyway.
constexpr std::size_t kSlots = 16;
// In a larger job, threads take workers in any order.
constexpr int kMostSeats = 256;
// Two lines: processors fetch them in pairs.
constexpr std::size_t kSharingBytes = 128;

// A futex, unlike a mutex, cannot be inherited in a locked state by a forked child.
void sleep_while_equal(Word& word, std::uint32_t value) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, nullptr, nullptr, 0);
}

void wake(Word& word, int threads) {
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

// How many forks lie between the first process and this one. Cheaper than getpid().
int fork_depth() {
  static std::atomic<int> depth{0};
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

// A thread reads the plain fields only while it holds a claim, when the caller cannot leave.
struct alignas(kSharingBytes) Slot {
  std::atomic<bool> occupied{false};
  std::atomic<bool> caller_sleeps{false};
  std::atomic<int> unclaimed{0};  // Lost races take it below zero.
  Word unfinished{0};
  int workers = 0;
  Executor::Work work = nullptr;
  void* context = nullptr;

  std::array<std::atomic<bool>, kMostSeats> is_taken{};

  // Returns a worker's number, or 0 if none is left: worker 0 is always the caller's. A thread gets
  // its own number if it can, and so finds the data of its last call in its cache.
  int claim(int own) {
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

  void run_claimed(int worker) {
    work(context, worker);
    if (unfinished.fetch_sub(1) == 1 && caller_sleeps.load()) wake(unfinished, 1);
  }

  void wait_until_finished() {
    const Clock::time_point deadline = Clock::now() + kCallerSpin;
    do {
      if (poll_one_round([this] { return unfinished.load() == 0; })) return;
    } while (Clock::now() < deadline);
    caller_sleeps.store(true);
    while (const std::uint32_t left = unfinished.load()) sleep_while_equal(unfinished, left);
    caller_sleeps.store(false);
  }
};

}  // namespace

struct CLIFFLESS_HIDDEN ThreadPool::State {
  std::array<Slot, kSlots> slots;
  alignas(kSharingBytes) Word posts{0};  // Changes whenever helpers should look again.
  std::atomic<int> sleepers{0};
  std::atomic<bool> stopping{false};
  const int born_at_depth = fork_depth();
  std::vector<std::thread> helpers;

  // A fork copies the pool but not its threads.
  bool is_inherited() const { return fork_depth() != born_at_depth; }

  Slot* occupy_slot() {
    for (Slot& slot : slots) {
      if (!slot.occupied.exchange(true, std::memory_order_acquire)) return &slot;
    }
    return nullptr;
  }

  void wake_helpers(int wanted) {
    if (wanted > 0 && sleepers.load() > 0) wake(posts, std::min(wanted, kWakeFanOut));
  }

  void wait_for_post(std::uint32_t seen) {
    const Clock::time_point deadline = Clock::now() + kHelperSpin;
    do {
      if (poll_one_round([&] { return posts.load() != seen; })) return;
      sched_yield();  // The caller may be waiting for this core.
    } while (Clock::now() < deadline);
    ++sleepers;
    while (posts.load() == seen) sleep_while_equal(posts, seen);
    --sleepers;
  }

  void help(int own) {
    pthread_setname_np(pthread_self(), "cliffless");
    while (true) {
      const std::uint32_t seen = posts.load();
      if (stopping.load()) return;
      for (Slot& slot : slots) {
        while (const int worker = slot.claim(own)) {
          wake_helpers(slot.unclaimed.load());
          slot.run_claimed(worker);
        }
      }
      wait_for_post(seen);
    }
  }

  void stop() {
    stopping.store(true);
    ++posts;
    wake(posts, INT_MAX);
    for (std::thread& helper : helpers) helper.join();
  }
};

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  if (threads < 1) {
    throw Error("a thread pool needs at least 1 thread, not " + std::to_string(threads));
  }
  state_->helpers.reserve(threads - 1);
  try {
    for (int i = 1; i < threads; ++i) state_->helpers.emplace_back(&State::help, state_.get(), i);
  } catch (const std::system_error&) {
    // The process may start no more threads. Results are the same on fewer.
  } catch (...) {
    state_->stop();
    throw;
  }
}

ThreadPool::~ThreadPool() {
  if (state_->is_inherited()) {
    // Joining threads that this process never had would hang.
    [[maybe_unused]] const State* const abandoned = state_.release();
    return;
  }
  state_->stop();
}

int ThreadPool::threads() const {
  return state_->is_inherited() ? 1 : static_cast<int>(state_->helpers.size()) + 1;
}

void ThreadPool::run(int workers, Work work, void* context) {
  Slot* const slot = workers > 1 && threads() > 1 ? state_->occupy_slot() : nullptr;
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
  ++state_->posts;
  state_->wake_helpers(workers - 1);

  slot->run_claimed(0);
  while (const int worker = slot->claim(0)) slot->run_claimed(worker);
  slot->wait_until_finished();
  slot->occupied.store(false, std::memory_order_release);
}

ThreadPool& ThreadPool::shared() {
  // Never destroyed: other threads may still be using it while the process exits.
  static ThreadPool* const pool = new ThreadPool(Machine::current().threads);
  return *pool;
}

}  // namespace cliffless
