#include "torch/launch.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "gil.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;

Address address_of(nb::handle tensor) {
  static const nb::handle data_ptr = PyUnicode_InternFromString("data_ptr");
  return tensor.is_none() ? 0 : nb::cast<Address>(tensor.attr(data_ptr)());
}

}  // namespace

Launch::Launch(nb::callable empty, const nb::iterable& results, std::vector<Step> steps)
    : empty_(std::move(empty)), steps_(std::move(steps)) {
  for (const nb::handle layout : results) {
    std::optional<Result>& result = results_.emplace_back();
    if (layout.is_none()) continue;
    const std::string dtype = nb::str(nb::object(layout[2])).c_str();
    result = {nb::cast<std::vector<Index>>(layout[0]), nb::cast<std::vector<Index>>(layout[1]),
              dtype.substr(dtype.find('.') + 1), nb::borrow(layout)};
  }
}

void Launch::run(std::span<const Address> addresses, double momentum) const {
  thread_local std::vector<Address> chosen;
  for (const auto& [plan, slots] : steps_) {
    chosen.clear();
    for (const std::optional<std::size_t> slot : slots) {
      if (slot && *slot >= addresses.size()) throw std::logic_error("a launch lacks a tensor");
      chosen.push_back(slot ? addresses[*slot] : 0);
    }
    try {
      plan->run(chosen, momentum);
    } catch (const Error& error) {  // About a tensor's values. PyTorch raises RuntimeError.
      throw std::runtime_error(error.what());
    }
  }
}

nb::object Launch::call(const nb::tuple& operands, double momentum) const {
  std::vector<Address> addresses;
  addresses.reserve(operands.size() + results_.size());
  for (const nb::handle operand : operands) addresses.push_back(address_of(operand));
  nb::list made;
  for (const std::optional<Result>& result : results_) {
    const nb::object tensor =
        result ? nb::steal(PyObject_CallObject(empty_.ptr(), result->layout.ptr())) : nb::none();
    if (!tensor) throw nb::python_error();
    addresses.push_back(address_of(tensor));
    made.append(tensor);
  }
  {
    const WithoutGil unlocked;
    run(addresses, momentum);
  }
  return made.size() == 1 ? nb::object(made[0]) : nb::tuple(made);
}

}  // namespace cliffless::binding
