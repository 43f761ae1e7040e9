#include "conv.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "cliffless/conv.h"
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
// The Python caller vouches that each address holds a float32 tensor of the planned layout.
class AddressedPlan {
 public:
  AddressedPlan(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
                Index bias_stride, Executor* executor, ConvAlgorithm algorithm)
      : plan_(problem, pass, strides, {machine_for(executor), algorithm}),
        executor_(executor),
        input_{problem.input_shape(), strides.input},
        weight_{problem.weight_shape(), strides.weight},
        bias_{{problem.out_channels}, {bias_stride}},
        output_{problem.output_shape(), strides.output} {}

  std::string describe() const { return plan_.describe(); }
  double estimated_seconds() const { return plan_.estimated_seconds(); }

  void forward(Address input, Address weight, Address bias, Address output) const {
    run(&ConvPlan::forward, input_.at(input), weight_.at(weight), bias_.at(bias),
        output_.at(output));
  }
  void grad_input(Address grad_output, Address weight, Address grad_input) const {
    run(&ConvPlan::grad_input, output_.at(grad_output), weight_.at(weight), input_.at(grad_input));
  }
  void grad_weight(Address input, Address grad_output, Address grad_weight) const {
    run(&ConvPlan::grad_weight, input_.at(input), output_.at(grad_output), weight_.at(grad_weight));
  }
  void grad_bias(Address grad_output, Address grad_bias) const {
    run(&ConvPlan::grad_bias, output_.at(grad_output), bias_.at(grad_bias));
  }

 private:
  template <class Pass, class... Tensors>
  void run(Pass pass, const Tensors&... tensors) const {
    const WithoutGil unlocked;
    const Workspace workspace(plan_.workspace_bytes());
    (plan_.*pass)(tensors..., Resources{workspace.bytes(), executor_});
  }

  ConvPlan plan_;
  Executor* executor_;
  Layout input_;
  Layout weight_;
  Layout bias_;
  Layout output_;
};

}  // namespace

void bind_conv(nb::module_& module) {
  nb::class_<ConvAxis>(module, "ConvAxis")
      .def(nb::init<Index, Index, Index, Index, Index, Index, Index>(), "input"_a, "kernel"_a,
           "stride"_a, "dilation"_a, "pad_begin"_a, "pad_end"_a, "output_padding"_a);

  nb::class_<ConvProblem>(module, "ConvProblem")
      .def(nb::init<Index, Index, Index, Index, std::vector<ConvAxis>, bool>(), "batch"_a,
           "in_channels"_a, "out_channels"_a, "groups"_a, "axes"_a, "transposed"_a)
      .def("validate", &ConvProblem::validate)
      .def_prop_ro("input_shape", &ConvProblem::input_shape)
      .def_prop_ro("weight_shape", &ConvProblem::weight_shape)
      .def_prop_ro("output_shape", &ConvProblem::output_shape)
      .def("__str__", &ConvProblem::to_string);

  nb::enum_<ConvPass>(module, "ConvPass")
      .value("forward", ConvPass::kForward)
      .value("grad_input", ConvPass::kGradInput)
      .value("grad_weight", ConvPass::kGradWeight)
      .value("grad_bias", ConvPass::kGradBias);

  nb::enum_<ConvAlgorithm>(module, "ConvAlgorithm")
      .value("auto", ConvAlgorithm::kAuto)
      .value("direct", ConvAlgorithm::kDirect);

  nb::class_<ConvStrides>(module, "ConvStrides")
      .def(nb::init<Dims, Dims, Dims>(), "input"_a, "weight"_a, "output"_a);

  nb::class_<AddressedPlan>(module, "ConvPlan")
      .def(nb::init<const ConvProblem&, ConvPass, const ConvStrides&, Index, Executor*,
                    ConvAlgorithm>(),
           "problem"_a, "conv_pass"_a, "strides"_a, "bias_stride"_a = 1,
           "executor"_a.none() = nb::none(), "algorithm"_a = ConvAlgorithm::kAuto,
           nb::keep_alive<1, 6>())
      .def("describe", &AddressedPlan::describe)
      .def("estimated_seconds", &AddressedPlan::estimated_seconds)
      .def("forward", &AddressedPlan::forward)
      .def("grad_input", &AddressedPlan::grad_input)
      .def("grad_weight", &AddressedPlan::grad_weight)
      .def("grad_bias", &AddressedPlan::grad_bias);
}

}  // namespace cliffless::binding
