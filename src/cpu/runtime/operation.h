#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "cliffless/executor.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"

namespace cliffless {

// A plan that has no public class of its own. Its maker says which tensors it takes, and the
// caller vouches that each has the planned layout. No result depends on the number of threads.
class Operation {
 public:
  using Tensors = std::span<float* const>;  // Those that it only reads too. Null is absent.

  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  virtual std::string describe() const = 0;
  virtual std::size_t workspace_bytes() const = 0;
  virtual void run(Tensors tensors, const Resources& resources) const = 0;
};

// An operation of independent tasks. `Derived` sets `workers_`, and supplies a Scratch, tasks()
// and compute(tensors, task, scratch).
template <class Derived>
class TaskOperation : public Operation {
 public:
  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(workers_ * worker_bytes() + kLineBytes);
  }

  void run(Tensors tensors, const Resources& resources) const override {
    const Arena arena(resources.workspace.data());
    const Index bytes = worker_bytes();
    Team(resources.executor, workers_).share(self().tasks(), [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes);
      typename Derived::Scratch scratch(self(), own);
      for (Index task = 0; queue.claim(task);) self().compute(tensors, task, scratch);
    });
  }

 protected:
  int workers_ = 1;

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
  Index worker_bytes() const { return bytes_of<typename Derived::Scratch>(self()); }
};

}  // namespace cliffless
