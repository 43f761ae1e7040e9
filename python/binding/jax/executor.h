#pragma once

#include <memory>

#include "cliffless/executor.h"
#include "cpu/runtime/job_board.h"
#include "xla/ffi/api/c_api.h"

namespace cliffless::binding {

// While it lives, executor() runs this thread's work on the thread pool of the call in `frame`.
// The caller is often one of that pool's threads, so it never waits for a task to be started.
class XlaThreads {
 public:
  explicit XlaThreads(const XLA_FFI_CallFrame& frame);
  XlaThreads(const XlaThreads&) = delete;
  XlaThreads& operator=(const XlaThreads&) = delete;
  ~XlaThreads();

  // One for all calls, since plans outlive them.
  static Executor& executor();

  int count() const { return count_; }
  void run(int workers, Executor::Work work, void* context);

 private:
  bool succeeded(XLA_FFI_Error* error) const;
  void hire(int helper);

  const XLA_FFI_CallFrame& frame_;
  int count_ = 1;
  int helpers_ = 0;
  std::shared_ptr<JobBoard> board_;  // A helper may start only after the call has ended.
};

}  // namespace cliffless::binding
