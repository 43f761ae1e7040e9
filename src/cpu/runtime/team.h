#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/arithmetic.h"
#include "cliffless/executor.h"
#include "cliffless/tensor.h"
#include "cpu/runtime/job_board.h"

namespace cliffless {

// Arithmetic on subnormals is slow. Comparing and moving them is not.
enum class Subnormals : std::uint8_t { kFlushed, kKept };

// While it lives, this thread rounds to nearest, and by default treats subnormals as zero.
class KernelFloatMode {
 public:
  explicit KernelFloatMode(Subnormals subnormals = Subnormals::kFlushed);
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode();

 private:
  std::uint64_t saved_;
};

// Tasks numbered from 0, dealt out in shares of neighbours. A worker starts on the same share in
// every call, where it finds the data that it had in the last, and then helps with the others.
class TaskShares {
 public:
  TaskShares(Index tasks, int workers);

  int count() const { return count_; }
  int first_of(int worker) const { return worker * count_ / workers_; }

  // A run of a share's tasks, shorter as its end nears. Empty if none is left.
  Range claim(int share);

 private:
  static constexpr int kMostShares = 32;  // Beyond this, neighbouring workers start on the same.

  struct alignas(kLineBytes) Share {
    Index unclaimed;  // Accessed atomically.
    Index end;
  };

  int workers_;
  int count_;
  std::array<Share, kMostShares> shares_;
};

// One worker's view of the tasks.
class TaskQueue {
 public:
  TaskQueue(TaskShares& shares, int worker)
      : shares_(shares), share_(shares.first_of(worker)), shares_left_(shares.count()) {}

  bool claim(Index& task) {
    while (run_.empty()) {
      if (shares_left_ == 0) return false;
      run_ = shares_.claim(share_);
      if (!run_.empty()) break;
      share_ = (share_ + 1) % shares_.count();
      --shares_left_;
    }
    task = run_.begin++;
    return true;
  }

  // Whether the task after the latest one is this worker's too.
  bool has_following() const { return !run_.empty(); }

 private:
  TaskShares& shares_;
  int share_;
  int shares_left_;
  Range run_;
};

// The workers of one run. None ever waits for another, so any executor will do.
class Team {
 public:
  // Uses at most `workers` threads of the executor; null selects the shared pool.
  Team(Executor* executor, int workers);

  int workers() const { return workers_; }

  Team at_most(int workers) const { return {executor_, std::min(workers, workers_)}; }

  // Calls body(team) with these workers kept awake, for work that forks many times in a row.
  template <class Body>
  void hold(const Body& body) const {
    if (workers_ == 1) return body(*this);
    const auto on = [&](Executor& held) { body(Team(&held, workers_)); };
    with_threads_held(*executor_, workers_, std::ref(on));
  }

  // Calls body(worker, queue) on each worker, which claims from the queue until it is empty.
  template <class Body>
  void share(Index tasks, const Body& body) const {
    const int workers = static_cast<int>(std::min<Index>(workers_, tasks));
    if (workers < 1) return;
    TaskShares shares(tasks, workers);
    auto work = [&](int worker) {
      const KernelFloatMode mode;
      TaskQueue queue(shares, worker);
      body(worker, queue);
    };
    if (workers == 1) {
      work(0);
    } else {
      using Work = decltype(work);
      executor_->run(
          workers, [](void* context, int worker) { (*static_cast<Work*>(context))(worker); },
          &work);
    }
  }

  // Calls body(task) for each task.
  template <class Body>
  void for_each(Index tasks, const Body& body) const {
    share(tasks, [&](int, TaskQueue& queue) {
      for (Index task = 0; queue.claim(task);) body(task);
    });
  }

  // Calls body(worker, task) for each task. Like calls give a worker the same neighbouring tasks,
  // so that their data stays in its cache.
  template <class Body>
  void assign(Index tasks, const Body& body) const {
    const Index workers = std::min<Index>(workers_, tasks);
    share(workers, [&](int worker, TaskQueue&) {
      const Index end = tasks * (worker + 1) / workers;
      for (Index task = tasks * worker / workers; task < end; ++task) body(worker, task);
    });
  }

 private:
  Executor* executor_;
  int workers_;
};

}  // namespace cliffless
