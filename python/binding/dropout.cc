#include "dropout.h"

#include <nanobind/stl/string.h>

#include "cliffless/dropout.h"
#include "layout.h"
#include "machine.h"
#include "without_gil.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

// The Python caller vouches that each address holds the planned number of float32 values.
class AddressedDropout {
 public:
  AddressedDropout(Index elements, double probability, Executor& executor)
      : plan_({elements, probability}, machine_for(&executor)), executor_(&executor) {}

  std::string describe() const { return plan_.describe(); }

  void run(Address input, Address output, std::int64_t seed) const {
    const WithoutGil unlocked;
    const Layout dense;
    plan_.run(dense.at(input).data, dense.at(output).data, static_cast<std::uint64_t>(seed),
              {.executor = executor_});
  }

 private:
  DropoutPlan plan_;
  Executor* executor_;
};

}  // namespace

void bind_dropout(nb::module_& module) {
  nb::class_<AddressedDropout>(module, "DropoutPlan")
      .def(nb::init<Index, double, Executor&>(), "elements"_a, "probability"_a, "executor"_a,
           nb::keep_alive<1, 4>())
      .def("describe", &AddressedDropout::describe)
      .def("run", &AddressedDropout::run);
}

}  // namespace cliffless::binding
