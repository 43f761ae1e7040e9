#include "jax/executor.h"

#include <algorithm>
#include <cstdint>

#include "cliffless/machine.h"

namespace cliffless::binding {
namespace {

thread_local XlaThreads* current = nullptr;

class CurrentThreads final : public Executor {
 public:
  int threads() const override { return current == nullptr ? 1 : current->count(); }

  void run(int workers, Work work, void* context) override {
    if (current != nullptr) return current->run(workers, work, context);
    for (int worker = 0; worker < workers; ++worker) work(context, worker);
  }
};

struct Helper {
  std::shared_ptr<JobBoard> board;
  int number;
};

void help(void* data) {
  const std::unique_ptr<Helper> helper(static_cast<Helper*>(data));
  helper->board->help(helper->number);
}

}  // namespace

XlaThreads::XlaThreads(const XLA_FFI_CallFrame& frame) : frame_(frame) {
  std::int64_t threads = 1;
  XLA_FFI_ThreadPool_NumThreads_Args query{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr,
                                           frame.ctx, &threads};
  if (succeeded(frame.api->XLA_FFI_ThreadPool_NumThreads(&query))) {
    // XLA's pool grows with the number of devices, and takes no notice of a CPU quota.
    count_ = static_cast<int>(std::clamp<std::int64_t>(threads, 1, Machine::current().threads));
  }
  current = this;
}

XlaThreads::~XlaThreads() {
  current = nullptr;
  if (board_) board_->stop();
}

Executor& XlaThreads::executor() {
  static Executor& executor = *new CurrentThreads;  // XLA's threads may outlive static objects.
  return executor;
}

void XlaThreads::run(int workers, Executor::Work work, void* context) {
  if (workers == 1) return work(context, 0);
  if (!board_) board_ = std::make_shared<JobBoard>();
  while (helpers_ + 1 < std::min(workers, count_)) hire(++helpers_);
  board_->run(workers, work, context);
}

bool XlaThreads::succeeded(XLA_FFI_Error* error) const {
  if (error == nullptr) return true;
  XLA_FFI_Error_Destroy_Args request{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  frame_.api->XLA_FFI_Error_Destroy(&request);
  return false;
}

void XlaThreads::hire(int helper) {
  auto* const task = new Helper{board_, helper};
  XLA_FFI_ThreadPool_Schedule_Args request{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr,
                                           frame_.ctx, help, task};
  if (!succeeded(frame_.api->XLA_FFI_ThreadPool_Schedule(&request))) delete task;
}

}  // namespace cliffless::binding
