#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "cliffless/executor.h"
#include "cliffless/machine.h"
#include "support/child.h"
#include "support/errors.h"

namespace cliffless::testing {
namespace {

template <class Body>
void run(Executor& executor, int workers, Body body) {
  executor.run(
      workers, [](void* context, int worker) { (*static_cast<Body*>(context))(worker); }, &body);
}

// The counts are plain integers, so that ThreadSanitizer checks the pool's ordering too.
bool runs_each_worker_once(Executor& executor, int workers) {
  std::vector<int> calls(workers);
  run(executor, workers, [&](int worker) { ++calls.at(worker); });
  return std::count(calls.begin(), calls.end(), 1) == workers;
}

bool runs_on_the_caller(Executor& executor) {
  std::vector<std::thread::id> threads(8);
  run(executor, 8, [&](int worker) { threads[worker] = std::this_thread::get_id(); });
  return std::count(threads.begin(), threads.end(), std::this_thread::get_id()) == 8;
}

// Far longer than any thread spins.
void let_threads_fall_asleep() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

TEST(ThreadPool, RunsEachWorkerOnce) {
  for (const int threads : {1, 2, 3, 8, 64}) {
    ThreadPool pool(threads);
    EXPECT_EQ(pool.threads(), threads);
    for (int round = 0; round < 200; ++round) {
      for (const int workers : {0, 1, 2, threads, 5 * threads + 1}) {
        ASSERT_TRUE(runs_each_worker_once(pool, workers)) << workers << " on " << threads;
      }
    }
  }
}

// The latch opens only if all the workers run at once; a lost wake-up hangs here.
TEST(ThreadPool, WakesAllItsThreadsAndKeepsEachOnItsWorker) {
  for (const int threads : {2, 3, 16}) {
    ThreadPool pool(threads);
    std::vector<std::thread::id> first_ids;
    for (int round = 0; round < 100; ++round) {
      if (round % 25 == 0) let_threads_fall_asleep();
      std::latch all_running(threads);
      std::vector<std::thread::id> ids(threads);
      run(pool, threads, [&](int worker) {
        ids[worker] = std::this_thread::get_id();
        all_running.arrive_and_wait();
      });
      if (round == 0) first_ids = ids;
      ASSERT_EQ(ids, first_ids);
      std::sort(ids.begin(), ids.end());
      ASSERT_EQ(std::unique(ids.begin(), ids.end()), ids.end());
    }
  }
}

TEST(ThreadPool, WaitsForAStraggler) {
  ThreadPool pool(2);
  std::latch both_running(2);
  bool finished = false;
  const std::thread::id caller = std::this_thread::get_id();
  run(pool, 2, [&](int /*worker*/) {
    both_running.arrive_and_wait();
    if (std::this_thread::get_id() == caller) return;
    let_threads_fall_asleep();
    finished = true;
  });
  EXPECT_TRUE(finished);
}

TEST(ThreadPool, ACallerDoesNotWaitForBusyThreads) {
  ThreadPool pool(2);
  std::latch both_busy(3);
  std::latch released(1);
  const std::jthread hog([&] {
    run(pool, 2, [&](int /*worker*/) {
      both_busy.count_down();
      released.wait();
    });
  });
  both_busy.arrive_and_wait();
  EXPECT_TRUE(runs_on_the_caller(pool));
  released.count_down();
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  ThreadPool pool(4);
  std::atomic<int> good_calls = 0;
  {
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 24; ++caller) {
      callers.emplace_back([&] {
        for (int call = 0; call < 500; ++call) good_calls += runs_each_worker_once(pool, call % 9);
      });
    }
  }
  EXPECT_EQ(good_calls, 24 * 500);
}

int count_leaves(ThreadPool& pool, int depth, int branches) {
  if (depth == 0) return 1;
  std::atomic<int> leaves = 0;
  // Only worker 0 goes all the way down, which keeps a deep nest small.
  run(pool, branches, [&](int worker) {
    leaves += count_leaves(pool, worker == 0 ? depth - 1 : std::min(depth - 1, 1), branches);
  });
  return leaves;
}

TEST(ThreadPool, AllowsNestedCallsOfAnyDepth) {
  ThreadPool pool(3);
  EXPECT_EQ(count_leaves(pool, 2, 5), 25);
  EXPECT_EQ(count_leaves(pool, 40, 3), 3 + 39 * 6);
}

TEST(ThreadPool, InAForkedChildRunsOnTheCallerAndEnds) {
  auto pool = std::make_unique<ThreadPool>(4);
  ASSERT_TRUE(runs_each_worker_once(*pool, 4));
  ASSERT_TRUE(runs_each_worker_once(ThreadPool::shared(), 4));
  EXPECT_EQ(status_of_child([&] {
              const bool alone = pool->threads() == 1 && runs_on_the_caller(*pool) &&
                                 runs_on_the_caller(ThreadPool::shared());
              pool.reset();
              return alone;
            }),
            0);
  EXPECT_EQ(pool->threads(), 4);
  EXPECT_TRUE(runs_each_worker_once(*pool, 4));
}

TEST(ThreadPool, SurvivesAForkWhileAnotherThreadUsesIt) {
  ThreadPool pool(3);
  std::latch busy(4);
  std::latch released(1);
  const std::jthread user([&] {
    run(pool, 3, [&](int /*worker*/) {
      busy.count_down();
      released.wait();
    });
  });
  busy.arrive_and_wait();
  EXPECT_EQ(status_of_child([&] { return runs_each_worker_once(pool, 5); }), 0);
  released.count_down();
}

TEST(ThreadPool, DoesNotHoldUpExitWhileInUse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_while_in_use = [] {
    std::thread([] {
      while (true) runs_each_worker_once(ThreadPool::shared(), 4);
    }).detach();
    let_threads_fall_asleep();
    std::exit(7);
  };
  EXPECT_EXIT(exit_while_in_use(), ::testing::ExitedWithCode(7), "");
}

TEST(ThreadPool, TheSharedOneFitsTheMachine) {
  EXPECT_EQ(ThreadPool::shared().threads(), Machine::current().threads);
}

TEST(ThreadPool, RefusesFewerThanOneThread) {
  EXPECT_TRUE(throws_naming({"thread", "-3"}, [] { ThreadPool pool(-3); }));
}

}  // namespace
}  // namespace cliffless::testing
