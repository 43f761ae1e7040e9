#include "graph.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "cliffless/graph.h"
#include "dims_caster.h"
#include "gil.h"
#include "layout.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;

using Addressed = std::tuple<Address, Dims, Dims, NumberType>;  // With its shape and strides.

Tensor view_of(const Addressed& tensor) {
  const auto& [address, shape, strides, type] = tensor;
  return Layout{shape, strides, type}.at(address);
}

// Adds Graph.<name>(operands, *fields).
template <class Op, class... Fields>
void bind_op(nb::class_<Graph>& graph, const char* name) {
  graph.def(name, [](Graph& self, const std::vector<Graph::Value>& operands,
                     const Fields&... fields) { return self.add(Op{fields...}, operands); });
}

void run(const GraphRunner& runner, const std::vector<Addressed>& tensors,
         const nb::callable& allocate, Executor& executor) {
  std::vector<ConstTensor> inputs;
  for (const Addressed& tensor : tensors) inputs.push_back(view_of(tensor));
  const auto allocate_in_python = [&](std::size_t index, const Dims& shape) {
    const WithGil locked;
    return view_of(nb::cast<Addressed>(allocate(index, shape)));
  };
  const WithoutGil unlocked;
  runner.run(inputs, allocate_in_python, &executor);
}

void bind_enums(nb::module_& module) {
  nb::enum_<Activation>(module, "Activation")
      .value("clamp", Activation::kClamp)
      .value("leaky_relu", Activation::kLeakyRelu)
      .value("elu", Activation::kElu)
      .value("hard_sigmoid", Activation::kHardSigmoid)
      .value("hard_swish", Activation::kHardSwish)
      .value("silu", Activation::kSilu)
      .value("mish", Activation::kMish)
      .value("gelu", Activation::kGelu)
      .value("gelu_tanh", Activation::kGeluTanh)
      .value("sigmoid", Activation::kSigmoid)
      .value("tanh", Activation::kTanh)
      .value("erf", Activation::kErf)
      .value("sqrt", Activation::kSqrt);
  nb::enum_<Arithmetic>(module, "Arithmetic")
      .value("add", Arithmetic::kAdd)
      .value("subtract", Arithmetic::kSubtract)
      .value("multiply", Arithmetic::kMultiply)
      .value("divide", Arithmetic::kDivide)
      .value("prelu", Arithmetic::kPrelu);
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_enums(module);
  nb::class_<Graph> graph(module, "Graph");
  graph.def(nb::init<>())
      .def("input", &Graph::input)
      .def("output", &Graph::output)
      .def("constant",
           [](Graph& self, const Addressed& tensor) { return self.constant(view_of(tensor)); })
      .def("number", [](Graph& self, float value) {
        const auto owner = std::make_shared<float>(value);
        return self.constant({owner.get()}, owner);
      });
  bind_op<op::Conv, Dims, Dims, Dims, Dims, Index, bool, Dims>(graph, "conv");
  bind_op<op::Linear>(graph, "linear");
  bind_op<op::Activate, Activation, float, float>(graph, "activate");
  bind_op<op::Combine, Arithmetic>(graph, "combine");
  bind_op<op::BatchNorm, double>(graph, "batch_norm");
  bind_op<op::GroupNorm, Index, double>(graph, "group_norm");
  bind_op<op::LayerNorm, Index, double>(graph, "layer_norm");
  bind_op<op::WeightNorm, Index>(graph, "weight_norm");
  bind_op<op::Pool, PoolKind, Dims, Dims, Dims, Dims, bool, bool, Dims>(graph, "pool");
  bind_op<op::Mean, Dims, bool>(graph, "mean");
  bind_op<op::Resample, Interpolation, Dims, std::vector<double>, bool>(graph, "resample");
  bind_op<op::Pad, PadMode, Dims, Dims, float>(graph, "pad");
  bind_op<op::Permute, Dims>(graph, "permute");
  bind_op<op::Reshape, Dims>(graph, "reshape");
  bind_op<op::Slice, Index, Index, Index, Index>(graph, "slice");
  bind_op<op::Concat, Index>(graph, "concat");

  nb::class_<GraphRunner>(module, "GraphRunner")
      .def("__init__",
           [](GraphRunner* self, const Graph& given, ConvAlgorithm algorithm) {
             new (self) GraphRunner(given, {.algorithm = algorithm});
           })
      .def("run", &run)
      .def("describe", &GraphRunner::describe, nb::call_guard<WithoutGil>());
}

}  // namespace cliffless::binding
