#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "addressed_plan.h"
#include "cliffless/executor.h"
#include "cliffless/machine.h"
#include "conv.h"
#include "cuda.h"
#include "gil.h"
#include "graph.h"
#include "jax/module.h"
#include "norm.h"
#include "operations.h"
#include "pool.h"
#include "rnn.h"
#include "termination.h"
#include "torch/module.h"
#include "trace.h"

namespace nb = nanobind;

namespace {

// NumPy cannot read this type through DLPack. None for any other.
nb::object bfloat16_bits(const nb::ndarray<nb::ro, nb::device::cpu>& array) {
  if (array.dtype().code != static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat))
    return nb::none();
  const std::vector<std::size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return nb::cast(nb::ndarray<nb::numpy, const std::uint16_t>(
      static_cast<const std::uint16_t*>(array.data()), shape.size(), shape.data(), nb::cast(array),
      array.stride_ptr()));
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using cliffless::Executor;
  using cliffless::NumberType;
  using cliffless::binding::Address;
  using cliffless::binding::AddressedPlan;

  // PyTorch's dispatcher keeps our kernels, and through them our objects, past interpreter exit.
  nb::set_leak_warnings(false);

  module.def("instruction_set", [] { return to_string(cliffless::Machine::current().isa); });
  nb::enum_<NumberType>(module, "NumberType")
      .value("float32", NumberType::kFloat32)
      .value("bfloat16", NumberType::kBfloat16)
      .value("float16", NumberType::kFloat16)
      .value("float64", NumberType::kFloat64);
  module.def("bfloat16_bits", &bfloat16_bits);
  nb::class_<Executor>(module, "Executor").def("threads", &Executor::threads);
  nb::class_<AddressedPlan>(module, "Plan")
      .def("describe", &AddressedPlan::describe)
      .def("run", [](const AddressedPlan& plan, const std::vector<Address>& addresses) {
        const cliffless::binding::WithoutGil unlocked;
        plan.run(addresses, 0);
      });
  cliffless::binding::bind_conv(module);
  cliffless::binding::bind_norm(module);
  cliffless::binding::bind_operations(module);
  cliffless::binding::bind_pool(module);
  cliffless::binding::bind_rnn(module);
  cliffless::binding::bind_graph(module);
  cliffless::binding::bind_cuda(module);
  cliffless::binding::bind_torch(module);
#ifdef CLIFFLESS_WITH_JAX
  cliffless::binding::bind_jax(module);
#endif
  cliffless::binding::bind_termination(module);
  cliffless::binding::bind_trace(module);
}
