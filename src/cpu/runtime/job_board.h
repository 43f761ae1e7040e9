#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include "cliffless/executor.h"

namespace cliffless {

// A caller posts its job in a slot and starts on it. Helpers claim what workers they can, and the
// caller claims the rest, so it only ever waits for work that is already running. That makes nested
// calls safe, and a helper that gets no core costs nothing.
class JobBoard {
 public:
  // As Executor::run.
  void run(int workers, Executor::Work work, void* context);

  // Takes jobs until stop(), as worker `own` where it can.
  void help(int own);
  void stop();

 private:
  using Word = std::atomic<std::uint32_t>;

  // Jobs in flight. With more callers than this the cores are busy anyway.
  static constexpr std::size_t kSlots = 16;
  // In a larger job, threads take workers in any order.
  static constexpr int kMostSeats = 256;
  // Two lines: processors fetch them in pairs.
  static constexpr std::size_t kSharingBytes = 128;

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

    int claim(int own);
    void run_claimed(int worker);
    void wait_until_finished();
  };

  Slot* occupy_slot();
  void wake_helpers(int wanted);
  void wait_for_post(std::uint32_t seen);

  std::array<Slot, kSlots> slots_;
  alignas(kSharingBytes) Word posts_{0};  // Changes whenever helpers should look again.
  std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
};

// Forks once, and lends `body` an executor on those threads, whose own forks are far cheaper than
// a framework's. `body` may run on any of the threads. What it throws reaches the caller.
void with_threads_held(Executor& executor, int workers, const std::function<void(Executor&)>& body);

}  // namespace cliffless
