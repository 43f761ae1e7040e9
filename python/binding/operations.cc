#include "operations.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>

#include "addressed_plan.h"
#include "base/call.h"
#include "cpu/map/plan.h"
#include "cpu/norm/layer_norm.h"
#include "cpu/pad/plan.h"
#include "cpu/resample/plan.h"
#include "cpu/rnn/generic.h"
#include "dims_caster.h"
#include "machine.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;

class AddressedOperation final : public AddressedPlan {
 public:
  // How CLIFFLESS_VERBOSE names a call.
  struct Name {
    std::string problem;
    bool is_backward = false;
  };

  AddressedOperation(std::unique_ptr<Operation> operation, Name name, std::size_t tensors,
                     Executor& executor)
      : operation_(std::move(operation)),
        name_(std::move(name)),
        tensors_(tensors),
        workspace_bytes_(operation_->workspace_bytes()),
        executor_(&executor) {}

  std::string describe() const override {
    return text(operation_->describe(), ", ", to_string(Machine::current().isa));
  }

  void run(std::span<const Address> addresses, double /*momentum*/) const override {
    require_count(addresses, tensors_);
    std::array<float*, kMostTensors> tensors{};
    for (std::size_t i = 0; i < tensors_; ++i) tensors.at(i) = std::bit_cast<float*>(addresses[i]);
    const CallLog log;
    const Workspace workspace(workspace_bytes_);
    operation_->run({tensors.data(), tensors_}, {workspace.bytes(), executor_});
    if (!log.is_on()) return;
    log.write(name_.problem, name_.is_backward ? "backward" : "forward", describe());
  }

 private:
  static constexpr std::size_t kMostTensors = rnn::kGenericTensors;

  std::unique_ptr<Operation> operation_;
  Name name_;
  std::size_t tensors_;
  std::size_t workspace_bytes_;
  Executor* executor_;
};

using Planned = std::unique_ptr<AddressedOperation>;

cost::Model model_for(const Executor& executor) {
  const Machine machine = machine_for(&executor);
  return {machine, kernels::table(machine.isa)};
}

template <class Problem, auto kPlan>
Planned plan_one_to_one(Executor& executor, const Problem& problem, bool is_backward,
                        const Dims& source, const Dims& result) {
  return std::make_unique<AddressedOperation>(
      kPlan(problem, is_backward, source, result, model_for(executor)),
      AddressedOperation::Name{problem.to_string(), is_backward}, 2, executor);
}

Planned map_plan(Executor& executor, const MapProblem& problem,
                 const std::vector<grid::Shape>& strides, const std::string& name) {
  return std::make_unique<AddressedOperation>(plan_map(problem, strides, model_for(executor)),
                                              AddressedOperation::Name{name, problem.inputs > 1},
                                              strides.size(), executor);
}

Planned layer_norm_plan(Executor& executor, const LayerNormLayout& layout, double epsilon,
                        const std::string& name) {
  const cost::Model model = model_for(executor);
  const bool is_backward = !layout.grad_input.empty();
  return std::make_unique<AddressedOperation>(is_backward ? plan_layer_norm_backward(layout, model)
                                                          : plan_layer_norm(layout, epsilon, model),
                                              AddressedOperation::Name{name, is_backward},
                                              is_backward ? 8 : 6, executor);
}

Planned time_loop_plan(Executor& executor, const rnn::GenericProblem& problem,
                       const std::string& name) {
  return std::make_unique<AddressedOperation>(rnn::plan_generic(problem, model_for(executor)),
                                              AddressedOperation::Name{name, problem.order > 0},
                                              rnn::kGenericTensors, executor);
}

void bind_map(nb::module_& module) {
  nb::enum_<MapFunction>(module, "MapFunction")
      .value("clamp", MapFunction::kClamp)
      .value("clamp_grad", MapFunction::kClampGrad)
      .value("leaky_relu", MapFunction::kLeakyRelu)
      .value("leaky_relu_grad", MapFunction::kLeakyReluGrad)
      .value("hard_swish", MapFunction::kHardSwish)
      .value("hard_swish_grad", MapFunction::kHardSwishGrad)
      .value("multiply", MapFunction::kMultiply)
      .value("silu", MapFunction::kSilu)
      .value("silu_grad", MapFunction::kSiluGrad)
      .value("gelu", MapFunction::kGelu)
      .value("gelu_grad", MapFunction::kGeluGrad)
      .value("gelu_tanh", MapFunction::kGeluTanh)
      .value("gelu_tanh_grad", MapFunction::kGeluTanhGrad)
      .value("mish", MapFunction::kMish)
      .value("mish_grad", MapFunction::kMishGrad)
      .value("prelu_slope", MapFunction::kPreluSlope)
      .value("prelu_weight_grad", MapFunction::kPreluWeightGrad);
  nb::class_<MapStep>(module, "MapStep")
      .def(nb::init<MapFunction, int, int>())
      .def(nb::init<MapFunction, int, int, float, float>());
  nb::class_<MapProblem>(module, "MapProblem")
      .def(nb::init<grid::Shape, int, std::vector<MapStep>, std::vector<int>, NumberType>());
  module.def("map_plan", &map_plan, nb::keep_alive<0, 1>());
}

void bind_pad(nb::module_& module) {
  nb::enum_<PadMode>(module, "PadMode")
      .value("constant", PadMode::kConstant)
      .value("reflect", PadMode::kReflect)
      .value("replicate", PadMode::kReplicate)
      .value("circular", PadMode::kCircular);
  nb::class_<PadProblem>(module, "PadProblem")
      .def(nb::init<PadMode, Dims, Dims, Dims>())
      .def_prop_ro("output_shape", &PadProblem::output_shape)
      .def("__str__", &PadProblem::to_string);
  module.def("pad_plan", &plan_one_to_one<PadProblem, plan_pad>, nb::keep_alive<0, 1>());
}

void bind_resample(nb::module_& module) {
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("nearest", Interpolation::kNearest)
      .value("linear", Interpolation::kLinear)
      .value("cubic", Interpolation::kCubic);
  nb::class_<ResampleProblem>(module, "ResampleProblem")
      .def(nb::init<Interpolation, Dims, Dims, std::vector<double>, bool, NumberType>())
      .def_prop_ro("output_shape", &ResampleProblem::output_shape)
      .def("__str__", &ResampleProblem::to_string);
  module.def("resample_plan", &plan_one_to_one<ResampleProblem, plan_resample>,
             nb::keep_alive<0, 1>());
}

}  // namespace

void bind_operations(nb::module_& module) {
  const nb::class_<AddressedOperation, AddressedPlan> operation(module, "Operation");
  bind_map(module);
  bind_pad(module);
  bind_resample(module);
  nb::class_<LayerNormLayout>(module, "LayerNormLayout")
      .def(nb::init<grid::Shape, grid::Shape, grid::Shape, grid::Shape, NumberType, NumberType>());
  nb::class_<rnn::GenericProblem>(module, "TimeLoop")
      .def(nb::init<NumberType, RnnCell, Index, Index, Index, int>());
  module.def("time_loop_plan", &time_loop_plan, nb::keep_alive<0, 1>());
  module.def("layer_norm_plan", &layer_norm_plan, nb::keep_alive<0, 1>());
}

}  // namespace cliffless::binding
