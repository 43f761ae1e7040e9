#include "cuda.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "cuda/driver.h"
#include "dims_caster.h"
#include "gil.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

constexpr std::pair<const char*, const char*> kSources[] = {
#include "cuda_sources.inc"  // The build puts the files of src/cuda/kernels/ there.
};

nb::dict sources() {
  nb::dict texts;
  for (const auto& [name, text] : kSources) texts[name] = text;
  return texts;
}

}  // namespace

void bind_cuda(nb::module_& module) {
  using cuda::Kernel;
  using cuda::LaunchPlan;
  nb::module_ submodule = module.def_submodule("cuda");
  submodule.def("sources", &sources);
  submodule.def("driver_version", &cuda::driver_version);

  nb::class_<LaunchPlan>(submodule, "LaunchPlan")
      .def_ro("file", &LaunchPlan::file)
      .def_ro("macros", &LaunchPlan::macros)
      .def_ro("splits", &LaunchPlan::splits)
      .def_ro("is_stepwise", &LaunchPlan::is_stepwise);
  submodule.def("has_channel_lanes", &cuda::has_channel_lanes);
  submodule.def("plan_depthwise", &cuda::plan_depthwise);
  nb::class_<cuda::TimeLoop>(submodule, "TimeLoop")
      .def(nb::init<RnnCell, RnnActivation, RnnActivation, bool, NumberType, Index, Index, Index,
                    Index, bool, Dims>());
  submodule.def("plan_time_loop", &cuda::plan_time_loop);

  nb::class_<Kernel>(submodule, "Kernel")
      .def("__init__",
           [](Kernel* self, const nb::bytes& cubin, int device) {
             new (self) Kernel(std::string(cubin.c_str(), cubin.size()), device);
           })
      .def(
          "launch",
          [](const Kernel& self, const LaunchPlan& plan,
             const std::vector<std::uintptr_t>& addresses, std::uintptr_t stream, int step) {
            const WithoutGil unlocked;  // A full queue makes a launch wait.
            self.launch(plan, addresses, stream, step);
          },
          "plan"_a, "addresses"_a, "stream"_a, "step"_a = 0);
}

}  // namespace cliffless::binding
