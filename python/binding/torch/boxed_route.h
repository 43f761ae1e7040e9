#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <string>

#include "torch/stable_api.h"

namespace cliffless::binding {

// How tensors and errors cross between a boxed kernel and Python.
class BoxedRoute {
 public:
  // `wrap` takes over tensors' handles, in capsules, and returns a torch.Tensor for each. `unwrap`
  // makes a new handle of one torch.Tensor.
  // `int_reader` is the symbol of a function of PyTorch's: `std::vector<int64_t>(PyObject* tuple)`.
  // Throws std::runtime_error if this PyTorch lacks anything that is needed.
  BoxedRoute(const std::string& library, nanobind::callable wrap, nanobind::callable unwrap,
             const std::string& int_reader);

  const StableApi& api() const { return api_; }
  nanobind::handle wrap() const { return wrap_; }

  // Puts a tensor, or a tuple of tensors and None, on a kernel's stack.
  void to_stack(nanobind::handle results, StableApi::Value* stack, std::size_t count) const;

  // Throws what PyTorch will raise as this same Python exception. Needs the GIL.
  [[noreturn]] void rethrow(nanobind::python_error& error, bool is_python_thread) const;

 private:
  void throw_pending_error() const;

  StableApi api_;
  nanobind::callable wrap_;
  nanobind::callable unwrap_;
  void* int_reader_;
};

}  // namespace cliffless::binding
