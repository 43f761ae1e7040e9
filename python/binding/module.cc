#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "addressed_plan.h"
#include "cliffless/executor.h"
#include "cliffless/machine.h"
#include "conv.h"
#include "gil.h"
#include "graph.h"
#include "norm.h"
#include "operations.h"
#include "pool.h"
#include "rnn.h"
#include "torch/module.h"
#include "trace.h"

namespace nb = nanobind;

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using cliffless::Executor;
  using cliffless::binding::Address;
  using cliffless::binding::AddressedPlan;

  // PyTorch's dispatcher keeps our kernels, and through them our objects, past interpreter exit.
  nb::set_leak_warnings(false);

  module.def("instruction_set", [] { return to_string(cliffless::Machine::current().isa); });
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
  cliffless::binding::bind_torch(module);
  cliffless::binding::bind_trace(module);
}
