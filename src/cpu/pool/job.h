#pragma once

#include <array>
#include <memory>
#include <string>

#include "cliffless/pool.h"
#include "cpu/kernels/pool.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"
#include "problem/pool_axis.h"

namespace cliffless::pool {

struct Steps {
  Index image = 0;
  Index plane = 0;
  std::array<Index, 3> axes{};
};

// One pass, in three spatial axes and in the terms of kernels/pool.h. Unit axes come first.
struct Job {
  Job(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
      const Machine& machine);

  Index source_size(int axis) const { return is_forward ? axes[axis].input : axes[axis].output; }
  Index result_size(int axis) const { return is_forward ? axes[axis].output : axes[axis].input; }
  Index most_taps(int axis) const;
  Window window(int axis, Index at) const;
  float divisor(int axis, Index output) const;

  // Whether the result is so large that it had better bypass the cache.
  bool outgrows_cache() const;

  bool is_max;
  bool is_forward;
  bool count_include_pad;
  Index divisor_override;
  Machine machine;
  const kernels::PoolKernels* kernels;
  Index images;  // One, if the batch has been merged into the planes.
  Index planes;
  std::array<Axis, 3> axes;
  Steps source;
  Steps result;
  Steps winners;
  int workers = 1;
  Index wanted_tasks = 1;

 private:
  void drop_axis(int axis);
  void merge_whole_axes();
  void merge_batch();
};

struct Operands {
  const float* source;
  float* result;
  kernels::Winners winners;
};

// A job cut into tasks. No result depends on how it is cut.
class Schedule {
 public:
  Schedule() = default;
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  virtual ~Schedule() = default;

  virtual std::string describe() const = 0;
  virtual Index tasks() const = 0;
  virtual Index worker_bytes() const = 0;
  virtual void work(const Operands& operands, TaskQueue& queue, Arena arena) const = 0;
};

// Makes each result from its window. Of max pooling's gradients, only those that `suits_gather`.
std::unique_ptr<Schedule> gather(const Job& job);
bool suits_gather(const Job& job);

// Null unless this is max pooling with windows wide enough for it to pay.
std::unique_ptr<Schedule> running_max(const Job& job);

// Any gradient of max pooling.
std::unique_ptr<Schedule> scatter(const Job& job);

}  // namespace cliffless::pool
