#pragma once

// Loads and launches kernels through libcuda.so.1, which is opened on first use.
// Every failure throws std::runtime_error.

#include <cstdint>
#include <span>
#include <string>

#include "cuda/plans.h"

namespace cliffless::cuda {

// The newest CUDA that the driver supports, such as 13000.
int driver_version();

// It stays loaded until the process ends, since a captured graph may refer to it.
class Kernel {
 public:
  Kernel(const std::string& cubin, int device);

  // `addresses` become the pointers among the plan's arguments.
  void launch(const LaunchPlan& plan, std::span<const std::uintptr_t> addresses,
              std::uintptr_t stream, int step) const;

 private:
  void* context_ = nullptr;
  void* function_ = nullptr;
};

}  // namespace cliffless::cuda
