#pragma once

#include <cstdint>
#include <string>

#include "cliffless/executor.h"

namespace cliffless::binding {

// PyTorch's intra-op threads, reached through its stable C interface. The functions are looked up
// at run time, so that one build serves every PyTorch release that exports them.
class TorchExecutor final : public Executor {
 public:
  // `library` is the path of a loaded shared object that depends on libtorch.
  explicit TorchExecutor(const std::string& library);

  int threads() const override;
  void run(int workers, Work work, void* context) override;

 private:
  using Range = void (*)(std::int64_t begin, std::int64_t end, void* context);
  using ParallelFor = std::int32_t (*)(std::int64_t begin, std::int64_t end, std::int64_t grain,
                                       Range range, void* context);
  using GetNumThreads = std::int32_t (*)(std::uint32_t* threads);

  ParallelFor parallel_for_;
  GetNumThreads get_num_threads_;
};

// Makes every TorchExecutor run on the calling thread in children forked from now on: libgomp
// hangs in a child whose parent had started its threads.
void watch_for_forks();

}  // namespace cliffless::binding
