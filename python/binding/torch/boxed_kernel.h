#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "torch/boxed_arguments.h"
#include "torch/boxed_route.h"
#include "torch/plan_cache.h"
#include "torch/stock_convolution.h"

namespace cliffless::binding {

// The kernel of one ATen operator, as a C function in PyTorch's dispatcher.
//
// A call whose cache entry has a shortcut runs here, without Python or the GIL. Any other goes to
// `answer(value, arguments)`, where `value` is the entry's, or None while the kernel is off.
class BoxedKernel {
 public:
  // Lives until the process ends, since PyTorch may call it until then. `types` are the arguments',
  // as ArgumentType reads them. Every result must be a tensor.
  static BoxedKernel* make(std::shared_ptr<const BoxedRoute> route, std::string name,
                           const std::vector<std::string>& types, std::shared_ptr<PlanCache> cache,
                           nanobind::callable answer);

  // For a convolution's operator. From now on a call whose value is None goes straight to PyTorch's
  // own kernel for that device.
  void pass_through(const std::string& device);

  void install(const std::string& key);
  void remove();  // Must not meet a running call.
  void turn(bool is_on) { is_on_ = is_on; }

  // While this is set, no call takes its shortcut.
  static void set_observed(bool is_observed);
  static bool is_any_running();

  // What PyTorch calls. The arguments come on the stack, and the results take their place.
  void call(StableApi::Value* stack, std::size_t results) const;

 private:
  BoxedKernel() = default;

  // False, having done nothing, if PyTorch refuses some memory. Python can then say why.
  bool take(const Shortcut& shortcut, BoxedArguments& arguments, StableApi::Value* stack) const;

  std::shared_ptr<const BoxedRoute> route_;
  std::string name_;
  std::vector<ArgumentType> types_;
  std::shared_ptr<PlanCache> cache_;
  nanobind::callable answer_;
  StockKernel stock_;
  StableApi::Kernel function_ = nullptr;
  void* library_ = nullptr;  // While installed.
  std::atomic<bool> is_on_ = false;
};

}  // namespace cliffless::binding
