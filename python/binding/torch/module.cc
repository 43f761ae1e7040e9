#include "torch/module.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "torch/boxed_kernel.h"
#include "torch/executor.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

Shortcut make_shortcut(const BoxedRoute& route, const std::shared_ptr<const Launch>& launch,
                       Slots places, std::shared_ptr<Tally> tally, bool is_in_place) {
  Shortcut shortcut{launch, std::move(places), std::move(tally), is_in_place};
  for (const std::optional<Launch::Result>& result : launch->results()) {
    shortcut.dtypes.push_back(result ? route.api().dtype_code(result->dtype) : 0);
  }
  return shortcut;
}

void bind_planned_calls(nb::module_& module) {
  nb::class_<Launch>(module, "Launch")
      .def(nb::init<nb::callable, const nb::iterable&, std::vector<Launch::Step>>(), "empty"_a,
           "results"_a, "steps"_a)
      .def("call", &Launch::call);

  nb::class_<Tally>(module, "Tally")
      .def(nb::init<>())
      .def("add", [](Tally& tally, std::int64_t calls) { tally.count += calls; })
      .def_prop_ro("count", [](const Tally& tally) { return tally.count.load(); });

  const nb::class_<Shortcut> shortcut(module, "Shortcut");
  nb::class_<CacheEntry>(module, "CacheEntry")
      .def(nb::init<nb::object, nb::object, std::optional<Shortcut>>(), "value"_a.none(),
           "assumption"_a.none() = nb::none(), "shortcut"_a.none() = nb::none());

  nb::class_<PlanCache>(module, "PlanCache")
      .def(nb::init<nb::callable, nb::handle, const Executor&, std::optional<std::size_t>>(),
           "plan"_a, "tensor_type"_a, "executor"_a, "momentum_at"_a.none(), nb::keep_alive<1, 4>())
      .def_ro_static("CAPACITY", &PlanCache::kCapacity)
      .def("value_for", &PlanCache::value_for)
      .def("clear", &PlanCache::clear)
      .def("size", &PlanCache::size);
}

void bind_boxed_kernels(nb::module_& module) {
  nb::class_<BoxedRoute>(module, "BoxedRoute")
      .def(nb::init<const std::string&, nb::callable, nb::callable, const std::string&>(),
           "library"_a, "wrap"_a, "unwrap"_a, "int_reader"_a)
      .def("shortcut", &make_shortcut, "launch"_a, "places"_a, "tally"_a, "is_in_place"_a)
      .def("kernel", &BoxedKernel::make, "name"_a, "types"_a, "cache"_a, "answer"_a,
           nb::rv_policy::reference);

  nb::class_<BoxedKernel>(module, "BoxedKernel")
      .def("pass_through", &BoxedKernel::pass_through)
      .def("install", &BoxedKernel::install)
      .def("remove", &BoxedKernel::remove)
      .def("turn", &BoxedKernel::turn, "is_on"_a)
      .def_static("set_observed", &BoxedKernel::set_observed)
      .def_static("is_any_running", &BoxedKernel::is_any_running);
}

}  // namespace

void bind_torch(nb::module_& module) {
  watch_for_forks();
  nb::module_ submodule = module.def_submodule("torch");
  nb::class_<TorchExecutor, Executor>(submodule, "TorchExecutor")
      .def(nb::init<const std::string&>());
  bind_planned_calls(submodule);
  bind_boxed_kernels(submodule);
}

}  // namespace cliffless::binding
