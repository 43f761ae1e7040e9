#include "norm.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>

#include "addressed_plan.h"
#include "cliffless/norm.h"
#include "cpu/norm/planner.h"
#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

// Of the weight, the bias, the running mean and variance, the mean and the inverse deviation.
using VectorStrides = std::array<Index, 6>;

class AddressedNorm final : public AddressedPlan {
 public:
  AddressedNorm(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                const VectorStrides& vectors, Executor* executor,
                const std::optional<MapStep>& activation, NumberType type, NumberType vector_type)
      : plan_(problem, pass, strides, type, machine_for(executor)),
        pass_(pass),
        executor_(executor),
        activation_(activation),
        input_{problem.shape, strides.input, type},
        output_{problem.shape, strides.output, type},
        grad_input_{problem.shape, strides.grad_input, type},
        weight_{{problem.shape[1]}, {vectors[0]}, vector_type},
        bias_{{problem.shape[1]}, {vectors[1]}, vector_type},
        running_mean_{{problem.shape[1]}, {vectors[2]}, vector_type},
        running_variance_{{problem.shape[1]}, {vectors[3]}, vector_type},
        mean_{{problem.statistics()}, {vectors[4]}, vector_type},
        inverse_deviation_{{problem.statistics()}, {vectors[5]}, vector_type},
        gradient_{{problem.shape[1]}, {1}, vector_type} {}

  std::string describe() const override { return plan_.describe(); }

  bool is_staged() const { return NormPlanner::is_staged(plan_); }

  void run(std::span<const Address> at, double momentum) const override {
    const Workspace workspace(plan_.workspace_bytes());
    const Resources resources{workspace.bytes(), executor_};
    if (pass_ == NormPass::kForward) {
      norm::Fusion fusion{activation_};
      if (at.size() == 9) {
        fusion.residual = output_.at(at[8]).data;
      } else {
        require_count(at, 8);
      }
      return NormPlanner::forward(plan_,
                                  {.input = input_.at(at[0]),
                                   .weight = weight_.at(at[1]),
                                   .bias = bias_.at(at[2]),
                                   .output = output_.at(at[5]),
                                   .mean = mean_.at(at[6]),
                                   .inverse_deviation = inverse_deviation_.at(at[7]),
                                   .running_mean = running_mean_.at(at[3]),
                                   .running_variance = running_variance_.at(at[4]),
                                   .momentum = momentum},
                                  fusion, resources);
    }
    require_count(at, activation_ ? 13 : 10);
    norm::Fusion fusion;
    if (activation_) {
      fusion = {activation_, nullptr, output_.at(at[10]).data, output_.at(at[11]).data,
                bias_.at(at[12])};
    }
    NormPlanner::backward(plan_,
                          {.grad_output = output_.at(at[0]),
                           .input = input_.at(at[1]),
                           .weight = weight_.at(at[2]),
                           .mean = mean_.at(at[5]),
                           .inverse_deviation = inverse_deviation_.at(at[6]),
                           .running_mean = running_mean_.at(at[3]),
                           .running_variance = running_variance_.at(at[4]),
                           .grad_input = grad_input_.at(at[7]),
                           .grad_weight = gradient_.at(at[8]),
                           .grad_bias = gradient_.at(at[9])},
                          fusion, resources);
  }

 private:
  NormPlan plan_;
  NormPass pass_;
  Executor* executor_;
  std::optional<MapStep> activation_;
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
      .def("flops", &NormProblem::flops, "norm_pass"_a)
      .def("__str__", &NormProblem::to_string);

  nb::enum_<NormPass>(module, "NormPass")
      .value("forward", NormPass::kForward)
      .value("backward", NormPass::kBackward);

  nb::class_<NormStrides>(module, "NormStrides")
      .def(nb::init<Dims, Dims, Dims>(), "input"_a, "output"_a, "grad_input"_a);

  nb::class_<AddressedNorm, AddressedPlan>(module, "NormPlan")
      .def(nb::init<const NormProblem&, NormPass, const NormStrides&, const VectorStrides&,
                    Executor*, const std::optional<MapStep>&, NumberType, NumberType>(),
           "problem"_a, "norm_pass"_a, "strides"_a, "vector_strides"_a,
           "executor"_a.none() = nb::none(), "activation"_a.none() = nb::none(),
           "number_type"_a = NumberType::kFloat32, "vector_type"_a = NumberType::kFloat32,
           nb::keep_alive<1, 6>())
      .def("is_staged", &AddressedNorm::is_staged);
}

}  // namespace cliffless::binding
