#include "torch/executor.h"

#include <pthread.h>

#include <stdexcept>

#include "torch/stable_api.h"

namespace cliffless::binding {
namespace {

bool in_forked_child = false;  // Written only while the child has a single thread.

template <class Function>
Function find_function(const std::string& library, const std::string& name) {
  void* const function = find_symbol(library, name);
  if (function == nullptr) throw std::runtime_error(library + " does not provide " + name);
  return reinterpret_cast<Function>(function);
}

struct Job {
  Executor::Work work;
  void* context;
};

void run_workers(std::int64_t begin, std::int64_t end, void* context) {
  const Job& job = *static_cast<const Job*>(context);
  for (std::int64_t worker = begin; worker < end; ++worker) {
    job.work(job.context, static_cast<int>(worker));
  }
}

}  // namespace

TorchExecutor::TorchExecutor(const std::string& library)
    : parallel_for_(find_function<ParallelFor>(library, "torch_parallel_for")),
      get_num_threads_(find_function<GetNumThreads>(library, "torch_get_num_threads")) {}

int TorchExecutor::threads() const {
  if (in_forked_child) return 1;
  std::uint32_t threads = 1;
  if (get_num_threads_(&threads) != 0) throw std::runtime_error("torch_get_num_threads failed");
  return static_cast<int>(threads);
}

void TorchExecutor::run(int workers, Work work, void* context) {
  Job job{work, context};
  if (in_forked_child) {
    run_workers(0, workers, &job);
  } else if (parallel_for_(0, workers, /*grain=*/1, run_workers, &job) != 0) {
    throw std::runtime_error("torch_parallel_for failed");
  }
}

void watch_for_forks() {
  if (pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; }) != 0) {
    throw std::runtime_error("pthread_atfork failed");
  }
}

}  // namespace cliffless::binding
