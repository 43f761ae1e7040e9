#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string>

#include "cliffless/executor.h"
#include "cliffless/machine.h"
#include "conv.h"
#include "norm.h"
#include "pool.h"
#include "rnn.h"
#include "torch/executor.h"
#include "trace.h"

namespace nb = nanobind;

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using cliffless::Executor;
  using cliffless::binding::TorchExecutor;

  // PyTorch's dispatcher keeps our kernels, and through them our objects, past interpreter exit.
  nb::set_leak_warnings(false);
  cliffless::binding::watch_for_forks();

  module.def("instruction_set", [] { return to_string(cliffless::Machine::current().isa); });
  nb::class_<Executor>(module, "Executor").def("threads", &Executor::threads);
  nb::class_<TorchExecutor, Executor>(module, "TorchExecutor").def(nb::init<const std::string&>());
  cliffless::binding::bind_conv(module);
  cliffless::binding::bind_norm(module);
  cliffless::binding::bind_pool(module);
  cliffless::binding::bind_rnn(module);
  cliffless::binding::bind_trace(module);
}
