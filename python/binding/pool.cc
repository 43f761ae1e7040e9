#include "pool.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "cliffless/pool.h"
#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "without_gil.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

// A plan that knows its tensors' layouts and its threads, so that a call passes addresses alone.
// The Python caller vouches that each address holds a tensor of the planned type and layout.
class AddressedPool {
 public:
  AddressedPool(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
                bool has_short_indices, Executor& executor)
      : plan_(problem, pass, strides, machine_for(&executor)),
        executor_(&executor),
        has_short_indices_(has_short_indices),
        input_{problem.input_shape(), strides.input},
        output_{problem.output_shape(), strides.output},
        indices_{output_.shape, strides.indices} {}

  std::string describe() const { return plan_.describe(); }

  void forward(Address input, Address output, Address indices) const {
    run(indices, [&](const Resources& resources, const auto&... view) {
      plan_.forward(input_.at(input), output_.at(output), view..., resources);
    });
  }

  void grad_input(Address grad_output, Address indices, Address grad_input) const {
    run(indices, [&](const Resources& resources, const auto&... view) {
      plan_.grad_input(output_.at(grad_output), view..., input_.at(grad_input), resources);
    });
  }

 private:
  template <class Pass>
  void run(Address indices, const Pass& pass) const {
    const WithoutGil unlocked;
    const Workspace workspace(plan_.workspace_bytes());
    const Resources resources{workspace.bytes(), executor_};
    if (indices_.strides.size() == 0) return pass(resources);
    if (has_short_indices_) return pass(resources, indices_.at<std::uint16_t>(indices));
    pass(resources, indices_.at<Index>(indices));
  }

  PoolPlan plan_;
  Executor* executor_;
  bool has_short_indices_;
  Layout input_;
  Layout output_;
  Layout indices_;
};

}  // namespace

void bind_pool(nb::module_& module) {
  nb::enum_<PoolKind>(module, "PoolKind")
      .value("max", PoolKind::kMax)
      .value("average", PoolKind::kAverage);

  nb::enum_<PoolPass>(module, "PoolPass")
      .value("forward", PoolPass::kForward)
      .value("grad_input", PoolPass::kGradInput);

  nb::class_<PoolAxis>(module, "PoolAxis")
      .def(nb::init<Index, Index, Index, Index, Index, Index>(), "input"_a, "kernel"_a = 1,
           "stride"_a = 1, "dilation"_a = 1, "pad"_a = 0, "adaptive_output"_a = 0);

  nb::class_<PoolProblem>(module, "PoolProblem")
      .def(nb::init<PoolKind, Index, Index, std::vector<PoolAxis>, bool, bool, Index>(), "kind"_a,
           "batch"_a, "channels"_a, "axes"_a, "ceil_mode"_a, "count_include_pad"_a,
           "divisor_override"_a)
      .def_prop_ro("output_shape", &PoolProblem::output_shape)
      .def_prop_ro("allows_short_indices", &PoolProblem::allows_short_indices)
      .def("__str__", &PoolProblem::to_string);

  nb::class_<PoolStrides>(module, "PoolStrides")
      .def(nb::init<Dims, Dims, Dims>(), "input"_a, "output"_a, "indices"_a);

  nb::class_<AddressedPool>(module, "PoolPlan")
      .def(nb::init<const PoolProblem&, PoolPass, const PoolStrides&, bool, Executor&>(),
           "problem"_a, "pool_pass"_a, "strides"_a, "has_short_indices"_a, "executor"_a,
           nb::keep_alive<1, 6>())
      .def("describe", &AddressedPool::describe)
      .def("forward", &AddressedPool::forward)
      .def("grad_input", &AddressedPool::grad_input);
}

}  // namespace cliffless::binding
