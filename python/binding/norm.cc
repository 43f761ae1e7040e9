#include "norm.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>

#include <array>

#include "cliffless/norm.h"
#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "without_gil.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

// Of the weight, the bias, the running mean and variance, the mean and the inverse deviation.
using VectorStrides = std::array<Index, 6>;

// A plan that knows its tensors' layouts and its threads, so that a call passes addresses alone.
// The Python caller vouches that each address is 0 or holds a float32 tensor of the planned layout.
class AddressedNormPlan {
 public:
  AddressedNormPlan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                    const VectorStrides& vectors, Executor* executor)
      : plan_(problem, pass, strides, machine_for(executor)),
        executor_(executor),
        input_{problem.shape, strides.input},
        output_{problem.shape, strides.output},
        grad_input_{problem.shape, strides.grad_input},
        weight_{{problem.shape[1]}, {vectors[0]}},
        bias_{{problem.shape[1]}, {vectors[1]}},
        running_mean_{{problem.shape[1]}, {vectors[2]}},
        running_variance_{{problem.shape[1]}, {vectors[3]}},
        mean_{{problem.statistics()}, {vectors[4]}},
        inverse_deviation_{{problem.statistics()}, {vectors[5]}},
        gradient_{{problem.shape[1]}, {1}} {}

  std::string describe() const { return plan_.describe(); }

  void forward(Address input, Address weight, Address bias, Address running_mean,
               Address running_variance, Address output, Address mean, Address inverse_deviation,
               double momentum) const {
    run(&NormPlan::forward,
        NormForward{input_.at(input), weight_.at(weight), bias_.at(bias), output_.at(output),
                    mean_.at(mean), inverse_deviation_.at(inverse_deviation),
                    running_mean_.at(running_mean), running_variance_.at(running_variance),
                    momentum});
  }

  void backward(Address grad_output, Address input, Address weight, Address running_mean,
                Address running_variance, Address mean, Address inverse_deviation,
                Address grad_input, Address grad_weight, Address grad_bias) const {
    run(&NormPlan::backward,
        NormBackward{output_.at(grad_output), input_.at(input), weight_.at(weight), mean_.at(mean),
                     inverse_deviation_.at(inverse_deviation), running_mean_.at(running_mean),
                     running_variance_.at(running_variance), grad_input_.at(grad_input),
                     gradient_.at(grad_weight), gradient_.at(grad_bias)});
  }

 private:
  template <class Pass, class Tensors>
  void run(Pass pass, const Tensors& tensors) const {
    const WithoutGil unlocked;
    const Workspace workspace(plan_.workspace_bytes());
    (plan_.*pass)(tensors, Resources{workspace.bytes(), executor_});
  }

  NormPlan plan_;
  Executor* executor_;
  Layout input_;
  Layout output_;
  Layout grad_input_;
  Layout weight_;
  Layout bias_;
  Layout running_mean_;
  Layout running_variance_;
  Layout mean_;
  Layout inverse_deviation_;
  Layout gradient_;
};

}  // namespace

void bind_norm(nb::module_& module) {
  nb::enum_<NormKind>(module, "NormKind")
      .value("batch", NormKind::kBatch)
      .value("running", NormKind::kRunning)
      .value("group", NormKind::kGroup);

  nb::class_<NormProblem>(module, "NormProblem")
      .def(nb::init<NormKind, Dims, Index, double>(), "kind"_a, "shape"_a, "groups"_a, "epsilon"_a)
      .def("validate", &NormProblem::validate)
      .def("__str__", &NormProblem::to_string);

  nb::enum_<NormPass>(module, "NormPass")
      .value("forward", NormPass::kForward)
      .value("backward", NormPass::kBackward);

  nb::class_<NormStrides>(module, "NormStrides")
      .def(nb::init<Dims, Dims, Dims>(), "input"_a, "output"_a, "grad_input"_a);

  nb::class_<AddressedNormPlan>(module, "NormPlan")
      .def(nb::init<const NormProblem&, NormPass, const NormStrides&, const VectorStrides&,
                    Executor*>(),
           "problem"_a, "norm_pass"_a, "strides"_a, "vector_strides"_a,
           "executor"_a.none() = nb::none(), nb::keep_alive<1, 6>())
      .def("describe", &AddressedNormPlan::describe)
      .def("forward", &AddressedNormPlan::forward)
      .def("backward", &AddressedNormPlan::backward);
}

}  // namespace cliffless::binding
