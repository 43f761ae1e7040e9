#include "graph/chain.h"

#include "base/text.h"
#include "cpu/cost/blocking.h"
#include "graph/shapes.h"

namespace cliffless::graph {
namespace {

using namespace blocking::chain;

constexpr std::size_t kRows = 2;  // The axis that is cut into bands.

bool is_pointwise(const ConvProblem& problem) {
  return std::ranges::all_of(problem.axes, [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
  });
}

bool is_depthwise(const ConvProblem& problem) {
  return problem.groups == problem.in_channels && problem.groups > 1 && !is_pointwise(problem);
}

// The rows that a band of outputs reads, padding included.
Range reach_of(const ConvAxis& axis, Range outputs) {
  return {outputs.begin * axis.stride - axis.pad_begin,
          (outputs.end - 1) * axis.stride - axis.pad_begin + (axis.kernel - 1) * axis.dilation + 1};
}

Index row_floats(const ConvSpec& layer) {
  const Dims& shape = layer.tensors[ConvSpec::kOutput].shape;
  return elements_of(shape) / shape[0] / shape[kRows];
}

class Chain final : public TaskOperation<Chain> {
 public:
  Chain(std::span<const ConvSpec> layers, Index band_rows, Context context)
      : layers_(layers.begin(), layers.end()), buffer_floats_(layers.size() - 1) {
    workers_ = context.options.machine.threads;
    context.options.machine.threads = 1;
    context.has_cold_weights = false;
    const Index rows = layers.back().tensors[ConvSpec::kOutput].shape[kRows];
    for (Index band = 0; band < ceil_div(rows, band_rows); ++band) {
      std::vector<Part>& parts = bands_.emplace_back(layers.size());
      Range outputs = piece(band, band_rows, rows);
      for (std::size_t layer = layers.size(); layer-- > 0; outputs = parts[layer].inputs) {
        parts[layer] = plan_part(layer, outputs, context);
      }
    }
    workers_ = static_cast<int>(std::min<Index>(workers_, tasks()));
  }

  std::string describe() const override {
    std::string lines = text("in ", counted(tasks(), "band"), ':');
    for (const Part& part : bands_[bands_.size() / 2]) lines += "\n  " + part.step->describe();
    return lines;
  }

  Index tasks() const { return layers_[0].problem.batch * std::ssize(bands_); }

  struct Scratch {
    Scratch(const Chain& self, Arena& arena)
        : workspace(arena.take<std::byte>(static_cast<Index>(self.part_bytes_)), self.part_bytes_) {
      for (std::size_t i = 0; i < self.buffer_floats_.size(); ++i) {
        between[i] = arena.take<float>(self.buffer_floats_[i]);
      }
    }

    std::span<std::byte> workspace;
    std::array<float*, 2> between{};
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    const Index image = task / std::ssize(bands_);
    for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
      const Part& part = bands_[task % std::ssize(bands_)][layer];
      const std::vector<Place>& places = layers_[layer].tensors;
      std::array<float*, kMostTensors> own{};
      for (std::size_t i = 0; i < places.size(); ++i) {
        own[i] = tensors[i];
        if (own[i] == nullptr || i == ConvSpec::kWeight || i == ConvSpec::kBias) continue;
        const Index row = i == ConvSpec::kInput ? part.inputs.begin : part.outputs.begin;
        own[i] += image * places[i].strides[0] + row * places[i].strides[kRows];
      }
      if (layer > 0) own[ConvSpec::kInput] = scratch.between[layer - 1];
      if (layer + 1 < layers_.size()) own[ConvSpec::kOutput] = scratch.between[layer];
      part.step->run({own.data(), places.size()}, {scratch.workspace});
      tensors = tensors.subspan(places.size());
    }
  }

  static constexpr std::size_t kMostTensors = 12;

 private:
  // One layer of one band.
  struct Part {
    Range inputs;
    Range outputs;
    std::shared_ptr<const Operation> step;
  };

  Part plan_part(std::size_t layer, Range outputs, const Context& context) {
    ConvSpec spec = layers_[layer];
    ConvAxis& axis = spec.problem.axes[0];
    const Range reach = reach_of(axis, outputs);
    const Range inputs = reach.within({0, axis.input});
    axis.input = inputs.size();
    axis.pad_begin = inputs.begin - reach.begin;
    axis.pad_end = reach.end - inputs.end;
    std::shared_ptr<const Operation>& step =
        steps_[{static_cast<Index>(layer), axis.input, axis.pad_begin, axis.pad_end}];
    if (step != nullptr) return {inputs, outputs, step};

    spec.problem.batch = 1;
    for (std::size_t i = 0; i < spec.tensors.size(); ++i) {
      if (i == ConvSpec::kWeight || i == ConvSpec::kBias) continue;
      Place& place = spec.tensors[i];
      place.shape[0] = 1;
      place.shape[kRows] = (i == ConvSpec::kInput ? inputs : outputs).size();
      const bool is_between =
          i == ConvSpec::kInput ? layer > 0 : i == ConvSpec::kOutput && layer + 1 < layers_.size();
      if (!is_between) continue;
      place.strides = dense_strides(place.shape, channels_last(place.shape.size()));
      Index& floats = buffer_floats_[i == ConvSpec::kInput ? layer - 1 : layer];
      floats = std::max(floats, elements_of(place.shape));
    }
    step = plan_conv_step(spec, context);
    part_bytes_ = std::max(part_bytes_, step->workspace_bytes());
    return {inputs, outputs, step};
  }

  std::vector<ConvSpec> layers_;
  std::vector<Index> buffer_floats_;
  std::map<std::array<Index, 4>, std::shared_ptr<const Operation>> steps_;  // Most bands are alike.
  std::vector<std::vector<Part>> bands_;
  std::size_t part_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Operation> plan_chain(std::span<const ConvSpec> layers, const Context& context) {
  const auto depthwise = std::ranges::find_if(layers, is_depthwise, &ConvSpec::problem);
  const auto suits = [&](const ConvSpec& layer) {
    return (&layer == &*depthwise || is_pointwise(layer.problem)) && !layer.problem.transposed &&
           layer.constant_weight != nullptr && layer.tensors.size() <= Chain::kMostTensors;
  };
  if (depthwise == layers.end() || !std::ranges::all_of(layers, suits)) return nullptr;
  const ConvAxis& axis = depthwise->problem.axes[0];
  // Each band must read some of the input.
  if (std::max(axis.pad_begin, axis.pad_end) > (axis.kernel - 1) * axis.dilation) return nullptr;

  const auto floats_between = [&](Index rows) {
    Index floats = 0;
    for (auto layer = layers.begin(); layer + 1 < layers.end(); ++layer) {
      floats += row_floats(*layer) * (layer < depthwise ? reach_of(axis, {0, rows}).size() : rows);
    }
    return real(floats);
  };
  Index weights = 0;
  for (const ConvSpec& layer : layers) weights += elements_of(layer.problem.weight_shape());
  const double l2_floats = real(context.options.machine.l2_bytes / kFloatBytes);
  const Index rows = layers.back().tensors[ConvSpec::kOutput].shape[kRows];
  if (floats_between(rows) <= kLeastL2s * l2_floats) return nullptr;
  Index band_rows = rows;
  while (band_rows > kRowUnit &&
         floats_between(band_rows) + real(weights) > kBandShare * l2_floats) {
    band_rows = round_up(ceil_div(band_rows, 2), kRowUnit);
  }
  // A layer before the depthwise one computes each band's halo again.
  const double repeated =
      real(reach_of(axis, {0, band_rows}).size()) / real(band_rows * axis.stride);
  if (floats_between(band_rows) + real(weights) > kMostBandShare * l2_floats ||
      (depthwise != layers.begin() && repeated > kMostRepeated)) {
    return nullptr;
  }
  return std::make_unique<Chain>(layers, band_rows, context);
}

}  // namespace cliffless::graph
