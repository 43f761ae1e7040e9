#include "rnn.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "dims_caster.h"
#include "layout.h"
#include "machine.h"
#include "workspace.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;

using Addresses = std::span<const Address>;

// Reads a call's tensors from their slots, in the order that _native/__init__.pyi gives, and owns
// the lists that the results point to.
class SlotReader {
 public:
  SlotReader(const RnnProblem& problem, std::span<const Layout> layouts, Addresses addresses)
      : layers_(static_cast<std::size_t>(problem.layers)),
        pseudo_layers_(static_cast<std::size_t>(problem.layers * problem.directions())),
        layouts_(layouts),
        addresses_(addresses) {
    if (addresses.size() != layouts.size()) throw Error("rnn: each slot needs one address");
  }

  RnnInputs inputs() {
    RnnInputs inputs;
    inputs.sequence = next<const float>();
    inputs.initial = states<const float>();
    weights_ = weights<const float>();
    inputs.weights = weights_;
    inputs.batch_sizes = list<const Index>();
    inputs.lengths = list<const Index>();
    inputs.mask = next<const std::uint8_t>();

    bool drops = false;
    dropout_.resize(pseudo_layers_);
    for (RnnDropout& pseudo_layer : dropout_) {
      pseudo_layer = {next<const float>(), next<const float>()};
      drops = drops || pseudo_layer.input.data != nullptr || pseudo_layer.recurrent.data != nullptr;
    }
    if (drops) inputs.dropout = dropout_;

    layer_dropout_.resize(layers_ - 1);
    for (ConstTensor& factors : layer_dropout_) {
      factors = next<const float>();
      if (factors.data != nullptr) inputs.layer_dropout = layer_dropout_;
    }
    return inputs;
  }

  template <class T>
  RnnOutputs<T> outputs() {
    return {next<T>(), states<T>()};
  }

  RnnGradients gradients() {
    RnnGradients gradients;
    gradients.sequence = next<float>();
    gradients.initial = states<float>();
    weight_gradients_ = weights<float>();
    gradients.weights = weight_gradients_;
    return gradients;
  }

  template <class T>
  TensorView<T> next() {
    if (slot_ == layouts_.size()) throw Error("rnn: too few slots for the problem");
    const std::size_t slot = slot_++;
    return layouts_[slot].at<T>(addresses_[slot]);
  }

 private:
  template <class T>
  std::span<T> list() {
    const TensorView<T> view = next<T>();
    if (view.data == nullptr) return {};
    return {view.data, static_cast<std::size_t>(view.shape[0])};
  }

  template <class T>
  RnnStates<T> states() {
    return {next<T>(), next<T>()};
  }

  template <class T>
  std::vector<RnnWeights<T>> weights() {
    std::vector<RnnWeights<T>> all(pseudo_layers_);
    for (RnnWeights<T>& pseudo_layer : all)
      pseudo_layer = {next<T>(), next<T>(), next<T>(), next<T>(), next<T>()};
    return all;
  }

  std::size_t layers_;
  std::size_t pseudo_layers_;  // Directions of layers.
  std::span<const Layout> layouts_;
  Addresses addresses_;
  std::size_t slot_ = 0;

  std::vector<RnnWeights<const float>> weights_;
  std::vector<RnnWeights<float>> weight_gradients_;
  std::vector<RnnDropout> dropout_;
  std::vector<ConstTensor> layer_dropout_;
};

class AddressedRnn final : public AddressedPlan {
 public:
  AddressedRnn(const RnnProblem& problem, std::span<const Layout> layouts, bool is_backward,
               Executor* executor)
      : plan_(problem, machine_for(executor)),
        is_backward_(is_backward),
        executor_(executor),
        layouts_(layouts.begin(), layouts.end()) {}

  AddressedRnn(const RnnProblem& problem, const std::vector<std::pair<Dims, Dims>>& layouts,
               bool is_backward, Executor* executor, const std::vector<NumberType>& types)
      : AddressedRnn(problem, {}, is_backward, executor) {
    layouts_.reserve(layouts.size());
    for (const auto& [shape, strides] : layouts) layouts_.push_back({shape, strides});
    for (std::size_t slot = 0; slot < types.size(); ++slot) layouts_.at(slot).type = types[slot];
  }

  std::string describe() const override { return plan_.describe(); }
  double estimated_seconds(bool backward) const {
    return plan_.estimated_seconds(backward ? RnnPass::kBackward : RnnPass::kForward);
  }
  std::size_t saved_floats() const { return plan_.saved_floats(); }

  void run(Addresses addresses, double /*momentum*/) const override {
    is_backward_ ? backward(addresses) : forward(addresses);
  }

 private:
  void forward(Addresses addresses) const {
    SlotReader slots(plan_.problem(), layouts_, addresses);
    const RnnInputs inputs = slots.inputs();
    float* const saved = slots.next<float>().data;
    const RnnOutputs<float> outputs = slots.outputs<float>();

    const Workspace workspace(
        plan_.workspace_bytes(saved == nullptr ? RnnPass::kInference : RnnPass::kForward));
    const Resources resources{workspace.bytes(), executor_};
    if (saved == nullptr) {
      plan_.infer(inputs, outputs, resources);
    } else {
      plan_.forward(inputs, outputs, {saved, saved_floats()}, resources);
    }
  }

  void backward(Addresses addresses) const {
    SlotReader slots(plan_.problem(), layouts_, addresses);
    const RnnInputs inputs = slots.inputs();
    const float* const saved = slots.next<const float>().data;
    const RnnOutputs<const float> grad_outputs = slots.outputs<const float>();
    const RnnGradients gradients = slots.gradients();

    const Workspace workspace(plan_.workspace_bytes(RnnPass::kBackward));
    plan_.backward(inputs, {saved, saved_floats()}, grad_outputs, gradients,
                   Resources{workspace.bytes(), executor_});
  }

  RnnPlan plan_;
  bool is_backward_;
  Executor* executor_;
  std::vector<Layout> layouts_;
};

}  // namespace

std::unique_ptr<AddressedPlan> make_rnn_plan(const RnnProblem& problem,
                                             std::span<const Layout> layouts, bool is_backward,
                                             Executor& executor) {
  return std::make_unique<AddressedRnn>(problem, layouts, is_backward, &executor);
}

void bind_rnn(nb::module_& module) {
  nb::enum_<RnnCell>(module, "RnnCell")
      .value("lstm", RnnCell::kLstm)
      .value("gru", RnnCell::kGru)
      .value("gru_reset_before", RnnCell::kGruResetBefore)
      .value("rnn_tanh", RnnCell::kTanh)
      .value("rnn_relu", RnnCell::kRelu);

  nb::enum_<RnnDirection>(module, "RnnDirection")
      .value("forward", RnnDirection::kForward)
      .value("reverse", RnnDirection::kReverse)
      .value("both", RnnDirection::kBoth);

  nb::enum_<RnnMaskedOutput>(module, "RnnMaskedOutput")
      .value("zero", RnnMaskedOutput::kZero)
      .value("repeat", RnnMaskedOutput::kRepeat);

  nb::enum_<RnnActivation>(module, "RnnActivation")
      .value("sigmoid", RnnActivation::kSigmoid)
      .value("tanh", RnnActivation::kTanh)
      .value("relu", RnnActivation::kRelu)
      .value("hard_sigmoid", RnnActivation::kHardSigmoid)
      .value("linear", RnnActivation::kLinear);

  nb::class_<RnnProblem>(module, "RnnProblem")
      .def(nb::init<RnnCell, Index, Index, Index, Index, Index, Index, RnnDirection,
                    RnnMaskedOutput, bool, Index, RnnActivation, RnnActivation>(),
           "cell"_a, "steps"_a, "batch"_a, "input_size"_a, "hidden"_a, "projection"_a, "layers"_a,
           "direction"_a, "masked_output"_a, "update_gate_first"_a, "packed_rows"_a,
           "gate_activation"_a = RnnActivation::kSigmoid, "activation"_a = RnnActivation::kTanh)
      .def("validate", &RnnProblem::validate)
      .def("flops", &RnnProblem::flops)
      .def("__str__", &RnnProblem::to_string);

  nb::class_<AddressedRnn, AddressedPlan>(module, "RnnPlan")
      .def(nb::init<const RnnProblem&, const std::vector<std::pair<Dims, Dims>>&, bool, Executor*,
                    const std::vector<NumberType>&>(),
           "problem"_a, "layouts"_a, "is_backward"_a = false, "executor"_a.none() = nb::none(),
           "types"_a = std::vector<NumberType>(), nb::keep_alive<1, 5>())
      .def("estimated_seconds", &AddressedRnn::estimated_seconds, "backward"_a)
      .def("saved_floats", &AddressedRnn::saved_floats);
}

}  // namespace cliffless::binding
