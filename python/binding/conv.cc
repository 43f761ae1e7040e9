#include "conv.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

class AddressedConv final : public AddressedPlan {
 public:
  AddressedConv(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
                Index bias_stride, Executor* executor, ConvAlgorithm algorithm, NumberType type)
      : plan_(problem, pass, strides, {machine_for(executor), algorithm, type}),
        executor_(executor),
        input_{problem.input_shape(), strides.input, type},
        weight_{problem.weight_shape(), strides.weight, type},
        bias_{{problem.out_channels}, {bias_stride}, type},
        output_{problem.output_shape(), strides.output, type} {}

  std::string describe() const override { return plan_.describe(); }
  double estimated_seconds() const { return plan_.estimated_seconds(); }

  void run(std::span<const Address> addresses, double /*momentum*/) const override {
    require_count(addresses, 4);
    const Tensor input = input_.at(addresses[0]);
    const Tensor weight = weight_.at(addresses[1]);
    const Tensor bias = bias_.at(addresses[2]);
    const Tensor output = output_.at(addresses[3]);
    const Workspace workspace(plan_.workspace_bytes());
    const Resources resources{workspace.bytes(), executor_};
    switch (plan_.pass()) {
      case ConvPass::kForward:
        return plan_.forward(input, weight, bias, output, resources);
      case ConvPass::kGradInput:
        return plan_.grad_input(output, weight, input, resources);
      case ConvPass::kGradWeight:
        return plan_.grad_weight(input, output, weight, resources);
      case ConvPass::kGradBias:
        return plan_.grad_bias(output, bias, resources);
    }
  }

 private:
  ConvPlan plan_;
  Executor* executor_;
  Layout input_;
  Layout weight_;
  Layout bias_;
  Layout output_;
};

}  // namespace

std::unique_ptr<AddressedPlan> make_conv_plan(const ConvProblem& problem, ConvPass pass,
                                              const ConvStrides& strides, NumberType type,
                                              Executor& executor) {
  return std::make_unique<AddressedConv>(problem, pass, strides, 1, &executor, ConvAlgorithm::kAuto,
                                         type);
}

void bind_conv(nb::module_& module) {
  nb::enum_<ConvPadding>(module, "ConvPadding")
      .value("same", ConvPadding::kSame)
      .value("valid", ConvPadding::kValid)
      .value("causal", ConvPadding::kCausal);

  nb::class_<ConvAxis>(module, "ConvAxis")
      .def(nb::init<Index, Index, Index, Index, Index, Index, Index>(), "input"_a, "kernel"_a,
           "stride"_a, "dilation"_a, "pad_begin"_a = 0, "pad_end"_a = 0, "output_padding"_a = 0)
      .def_ro("pad_begin", &ConvAxis::pad_begin)
      .def_ro("pad_end", &ConvAxis::pad_end)
      .def_ro("output_padding", &ConvAxis::output_padding)
      .def("padded", &ConvAxis::padded, "padding"_a, "transposed"_a = false);

  module.def("nominal_conv_flops", &nominal_conv_flops, "input"_a, "weight"_a, "output"_a,
             "transposed"_a);

  nb::class_<ConvProblem>(module, "ConvProblem")
      .def(nb::init<Index, Index, Index, Index, std::vector<ConvAxis>, bool>(), "batch"_a,
           "in_channels"_a, "out_channels"_a, "groups"_a, "axes"_a, "transposed"_a)
      .def_ro("axes", &ConvProblem::axes)
      .def("validate", &ConvProblem::validate)
      .def_prop_ro("input_shape", &ConvProblem::input_shape)
      .def_prop_ro("weight_shape", &ConvProblem::weight_shape)
      .def_prop_ro("output_shape", &ConvProblem::output_shape)
      .def("nominal_flops", &ConvProblem::nominal_flops)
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

  nb::class_<AddressedConv, AddressedPlan>(module, "ConvPlan")
      .def(nb::init<const ConvProblem&, ConvPass, const ConvStrides&, Index, Executor*,
                    ConvAlgorithm, NumberType>(),
           "problem"_a, "conv_pass"_a, "strides"_a, "bias_stride"_a = 1,
           "executor"_a.none() = nb::none(), "algorithm"_a = ConvAlgorithm::kAuto,
           "number_type"_a = NumberType::kFloat32, nb::keep_alive<1, 6>())
      .def("estimated_seconds", &AddressedConv::estimated_seconds);
}

}  // namespace cliffless::binding
