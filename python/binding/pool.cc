#include "pool.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "addressed_plan.h"
#include "cliffless/pool.h"
#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

class AddressedPool final : public AddressedPlan {
 public:
  AddressedPool(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
                Executor& executor, NumberType type)
      : plan_(problem, pass, strides, type, machine_for(&executor)),
        pass_(pass),
        executor_(&executor),
        input_{problem.input_shape(), strides.input, type},
        output_{problem.output_shape(), strides.output, type},
        indices_{output_.shape, strides.indices} {}

  std::string describe() const override { return plan_.describe(); }

  void run(std::span<const Address> addresses, double /*momentum*/) const override {
    require_count(addresses, 3);
    const Tensor input = input_.at(addresses[0]);
    const Tensor output = output_.at(addresses[1]);
    const Workspace workspace(plan_.workspace_bytes());
    const Resources resources{workspace.bytes(), executor_};
    const auto run_pass = [&](const auto&... indices) {
      if (pass_ == PoolPass::kForward) return plan_.forward(input, output, indices..., resources);
      plan_.grad_input(output, indices..., input, resources);
    };
    if (indices_.strides.size() == 0) return run_pass();
    run_pass(indices_.at<Index>(addresses[2]));
  }

 private:
  PoolPlan plan_;
  PoolPass pass_;
  Executor* executor_;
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
      .def("flops", &PoolProblem::flops, "pool_pass"_a)
      .def("__str__", &PoolProblem::to_string);

  nb::class_<PoolStrides>(module, "PoolStrides")
      .def(nb::init<Dims, Dims, Dims>(), "input"_a, "output"_a, "indices"_a);

  nb::class_<AddressedPool, AddressedPlan>(module, "PoolPlan")
      .def(nb::init<const PoolProblem&, PoolPass, const PoolStrides&, Executor&, NumberType>(),
           "problem"_a, "pool_pass"_a, "strides"_a, "executor"_a,
           "number_type"_a = NumberType::kFloat32, nb::keep_alive<1, 5>());
}

}  // namespace cliffless::binding
