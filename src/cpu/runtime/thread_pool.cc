#include <pthread.h>

#include <atomic>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "base/hidden.h"
#include "cliffless/error.h"
#include "cliffless/executor.h"
#include "cliffless/machine.h"
#include "cpu/runtime/job_board.h"

namespace cliffless {
namespace {

// How many forks lie between the first process and this one. Cheaper than getpid().
int fork_depth() {
  static std::atomic<int> depth{0};
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

}  // namespace

struct CLIFFLESS_HIDDEN ThreadPool::State {
  JobBoard board;
  const int born_at_depth = fork_depth();
  std::vector<std::thread> helpers;

  // A fork copies the pool but not its threads.
  bool is_inherited() const { return fork_depth() != born_at_depth; }

  void help(int own) {
    pthread_setname_np(pthread_self(), "cliffless");
    board.help(own);
  }

  void stop() {
    board.stop();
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
  if (threads() > 1) return state_->board.run(workers, work, context);
  for (int worker = 0; worker < workers; ++worker) work(context, worker);
}

ThreadPool& ThreadPool::shared() {
  // Never destroyed: other threads may still be using it while the process exits.
  static ThreadPool* const pool = new ThreadPool(Machine::current().threads);
  return *pool;
}

}  // namespace cliffless
