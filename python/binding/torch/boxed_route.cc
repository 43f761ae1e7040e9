#include "torch/boxed_route.h"

#include <bit>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

namespace cliffless::binding {
namespace {

namespace nb = nanobind;

StableApi require_api(const std::string& library) {
  std::optional<StableApi> api = StableApi::find(library);
  if (!api) throw std::runtime_error(library + " lacks a part of PyTorch's stable C interface");
  return *std::move(api);
}

}  // namespace

BoxedRoute::BoxedRoute(const std::string& library, nb::callable wrap, nb::callable unwrap,
                       const std::string& int_reader)
    : api_(require_api(library)),
      wrap_(std::move(wrap)),
      unwrap_(std::move(unwrap)),
      int_reader_(find_symbol(library, int_reader)) {
  if (int_reader_ == nullptr) throw std::runtime_error(library + " lacks " + int_reader);
  bool passes_errors = false;
  PyErr_SetNone(PyExc_KeyError);
  try {
    throw_pending_error();
  } catch (const std::exception& thrown) {
    passes_errors = std::string_view(typeid(thrown).name()).ends_with("python_error");
  }
  PyErr_Clear();
  if (!passes_errors) throw std::runtime_error(int_reader + " does not pass errors on");
}

void BoxedRoute::to_stack(nb::handle results, StableApi::Value* stack, std::size_t count) const {
  for (std::size_t index = 0; index < count; ++index) {
    const nb::object result = count == 1 ? nb::borrow(results) : nb::object(results[index]);
    void* tensor = nullptr;
    if (result.is_none()) {
      StableApi::check(api_.new_undefined_tensor(&tensor));
    } else {
      tensor = nb::cast<nb::capsule>(unwrap_(result)).data();
    }
    stack[index] = std::bit_cast<StableApi::Value>(tensor);
  }
}

void BoxedRoute::rethrow(nb::python_error& error, bool is_python_thread) const {
  // A standard exception becomes a RuntimeError, and keeps its text on a way through TorchScript.
  const std::string text = nb::str(error.value()).c_str();
  if (is_python_thread && !error.type().is(PyExc_RuntimeError)) {
    error.restore();
    throw_pending_error();
  }
  throw std::runtime_error(text);
}

// The stable interface cannot raise any other type, such as IndexError or KeyboardInterrupt. For
// those PyTorch has a C++ exception of its own, which stands for the error that Python has pending.
// We cannot make one, so PyTorch must: it reads -1 as a failed conversion while an error is
// pending.
void BoxedRoute::throw_pending_error() const {
  const nb::tuple minus_one = nb::make_tuple(-1);
  reinterpret_cast<std::vector<std::int64_t> (*)(PyObject*)>(int_reader_)(minus_one.ptr());
}

}  // namespace cliffless::binding
