#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "addressed_plan.h"
#include "cliffless/executor.h"

namespace cliffless::binding {

// One custom call of a compiled program. The program holds all that describes it, as the numbers
// that cliffless/jax/_job.py writes, so it also runs when it comes from JAX's compilation cache.
class Job {
 public:
  struct Buffer {
    Address address;
    Index elements;
  };

  Job(std::span<const std::int64_t> numbers, Executor& executor);

  // Kept for the next call, among a bounded number of others. Any thread may ask.
  static std::shared_ptr<const Job> find(std::span<const std::int64_t> numbers, Executor& executor);

  const AddressedPlan& plan() const { return *plan_; }

  // Takes the call's operands, and then its results.
  void run(std::span<const Buffer> buffers) const;

 private:
  std::vector<Index> buffer_of_slot_;  // Negative for an absent tensor.
  std::vector<Layout> layouts_;
  std::unique_ptr<AddressedPlan> plan_;
};

}  // namespace cliffless::binding
