// ONNX's operators in the graph engine's terms. A claimed node cannot be handed back later, so any
// form whose meaning might differ from the engine's is refused.

#include <algorithm>
#include <cmath>
#include <limits>

#include "onnxruntime/builder.h"

namespace cliffless::ort {
namespace {

using Value = Graph::Value;
using op::Reshape;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// One node on its way into a builder.
class Translation {
 public:
  Translation(const Node& node, Builder& builder) : node_(node), builder_(builder) {}

  void run() {
    static const std::map<std::string, Value (Translation::*)()> kOperators{
        {"AveragePool", &Translation::pool},
        {"BatchNormalization", &Translation::batch_norm},
        {"Clip", &Translation::clip},
        {"Concat", &Translation::concat},
        {"Conv", &Translation::conv},
        {"ConvTranspose", &Translation::conv},
        {"Flatten", &Translation::flatten},
        {"GRU", &Translation::rnn},
        {"Gemm", &Translation::gemm},
        {"GlobalAveragePool", &Translation::global_pool},
        {"GlobalMaxPool", &Translation::global_pool},
        {"GroupNormalization", &Translation::group_norm},
        {"Identity", &Translation::first},
        {"InstanceNormalization", &Translation::group_norm},
        {"LSTM", &Translation::rnn},
        {"LayerNormalization", &Translation::layer_norm},
        {"MatMul", &Translation::matmul},
        {"MaxPool", &Translation::pool},
        {"Pad", &Translation::pad},
        {"RNN", &Translation::rnn},
        {"ReduceMean", &Translation::mean},
        {"Reshape", &Translation::reshape},
        {"Resize", &Translation::resize},
        {"Slice", &Translation::slice},
        {"Split", &Translation::split},
        {"Squeeze", &Translation::squeeze},
        {"Transpose", &Translation::transpose},
        {"Unsqueeze", &Translation::unsqueeze}};
    const auto found = kOperators.find(node_.type);
    const Value result = found != kOperators.end() ? (this->*found->second)() : elementwise();
    builder_.name(node_.output(0), result);
    for (std::size_t index = outputs_; index < node_.outputs.size(); ++index) {
      require(!node_.output(index).exists());
    }
  }

 private:
  Value in(std::size_t index) { return builder_.take(node_.input(index)); }
  Value first() { return in(0); }
  Value add(GraphOp op, std::vector<Value> operands) {
    return builder_.add(std::move(op), std::move(operands));
  }
  Integers shape(std::size_t index = 0) const { return node_.input(index).shape(); }
  Index rank(std::size_t index = 0) const { return std::ssize(shape(index)); }
  Dims dims(const char* attribute) const { return to_dims(node_.integers(attribute)); }
  double epsilon() const { return node_.real("epsilon", 1e-5f); }

  Index axis_of(Index axis, Index axes) const {
    require(axis >= -axes && axis < axes);
    return axis < 0 ? axis + axes : axis;
  }

  // Newer operator sets take as a constant input what older ones took as an attribute.
  Integers list(std::size_t input, const char* attribute) const {
    if (!node_.input(input).exists()) return node_.integers(attribute);
    const std::optional<Integers> values = node_.input(input).integers();
    require(values.has_value());
    return *values;
  }

  float scalar(std::size_t input, const char* attribute, float usual) const {
    if (!node_.input(input).exists()) return node_.real(attribute, usual);
    const auto values = node_.input(input).floats();
    require(values && values->size() == 1 && !std::isnan(values->front()));
    return values->front();
  }

  static std::pair<Dims, Dims> halves(const Integers& pads) {
    require(std::ranges::all_of(pads, [](Index pad) { return pad >= 0; }));
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    return {to_dims({pads.begin(), middle}), to_dims({middle, pads.end()})};
  }

  Value elementwise() {
    using enum Activation;
    static const std::map<std::string, Arithmetic> kArithmetic{{"Add", Arithmetic::kAdd},
                                                               {"Sub", Arithmetic::kSubtract},
                                                               {"Mul", Arithmetic::kMultiply},
                                                               {"Div", Arithmetic::kDivide},
                                                               {"PRelu", Arithmetic::kPrelu}};
    static const std::map<std::string, op::Activate> kActivations{
        {"Relu", {kClamp, 0, kInfinity}},
        {"LeakyRelu", {kLeakyRelu, 0.01f}},
        {"Elu", {kElu, 1}},
        {"HardSigmoid", {kHardSigmoid, 0.2f, 0.5f}},
        {"HardSwish", {kHardSwish}},
        {"Mish", {kMish}},
        {"Gelu", {kGelu}},
        {"Sigmoid", {kSigmoid}},
        {"Tanh", {kTanh}},
        {"Erf", {kErf}},
        {"Sqrt", {kSqrt}}};
    if (kArithmetic.contains(node_.type)) {
      require(node_.version() >= 7);  // Older ones broadcast in another way.
      return add(op::Combine{kArithmetic.at(node_.type)}, {in(0), in(1)});
    }
    require(kActivations.contains(node_.type));
    op::Activate op = kActivations.at(node_.type);
    if (node_.text("approximate", "none") == "tanh") op.function = kGeluTanh;
    op.alpha = node_.real("alpha", op.alpha);
    op.beta = node_.real("beta", op.beta);
    return add(op, {in(0)});
  }

  Value clip() {
    constexpr float kMost = std::numeric_limits<float>::max();
    return add(op::Activate{Activation::kClamp, scalar(1, "min", -kMost), scalar(2, "max", kMost)},
               {in(0)});
  }

  Value conv() {
    const auto [before, after] = halves(node_.integers("pads"));
    op::Conv op{
        dims("strides"),      dims("dilations"),     before, after, node_.integer("group", 1),
        node_.type != "Conv", dims("output_padding")};
    const std::string padding = node_.text("auto_pad", "NOTSET");
    const bool is_dilated = std::ranges::any_of(op.dilation, [](Index step) { return step > 1; });
    if (padding == "VALID") {
      op.pad_begin = op.pad_end = {};
    } else if (padding != "NOTSET") {
      require(padding == "SAME_UPPER" && !op.transposed && !is_dilated);
      op.padding = ConvPadding::kSame;
    }
    require(!node_.has("output_shape") && rank() >= 3);
    return add(op, {in(0), in(1), in(2)});
  }

  Value transposed(Value matrix) { return add(op::Permute{{1, 0}}, {matrix}); }

  Value gemm() {
    require(node_.real("alpha", 1) == 1 && node_.real("beta", 1) == 1 && node_.version() >= 7);
    const Value product =
        add(op::Linear{}, {node_.integer("transA", 0) != 0 ? transposed(in(0)) : in(0),
                           node_.integer("transB", 0) != 0 ? in(1) : transposed(in(1))});
    return node_.input(2).exists() ? add(op::Combine{Arithmetic::kAdd}, {product, in(2)}) : product;
  }

  Value matmul() {
    require(rank(1) == 2 && std::ranges::min(shape(1)) > 0);
    return add(op::Linear{}, {in(0), transposed(in(1))});
  }

  Value batch_norm() {
    require(node_.integer("training_mode", 0) == 0 && node_.integer("spatial", 1) == 1 &&
            rank() > 1);
    return add(op::BatchNorm{epsilon()}, {in(0), in(1), in(2), in(3), in(4)});
  }

  Value group_norm() {
    // Before operator set 21, GroupNormalization had a scale for each group.
    require((!node_.has("num_groups") || node_.version() >= 21) && rank() >= 3);
    return add(op::GroupNorm{node_.integer("num_groups", 0), epsilon()}, {in(0), in(1), in(2)});
  }

  Value layer_norm() {
    const Index axis = axis_of(node_.integer("axis", -1), rank());
    const Integers all = shape();
    for (const std::size_t input : {1, 2}) {
      require(!node_.input(input).exists() ||
              shape(input) == Integers(all.begin() + axis, all.end()));
    }
    return add(op::LayerNorm{rank() - axis, epsilon()}, {in(0), in(1), in(2)});
  }

  Value pool() {
    const bool is_max = node_.type == "MaxPool";
    const auto [before, after] = halves(node_.integers("pads"));
    op::Pool op{is_max ? PoolKind::kMax : PoolKind::kAverage,
                dims("kernel_shape"),
                dims("strides"),
                dims("dilations"),
                before,
                node_.integer("ceil_mode", 0) != 0,
                node_.integer("count_include_pad", 0) != 0};
    const bool is_dilated = std::ranges::any_of(op.dilation, [](Index step) { return step > 1; });
    require(node_.text("auto_pad", "NOTSET") == "NOTSET" && (is_max || !is_dilated) &&
            (is_max || !op.ceil_mode));
    bool is_usual = before == after;
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      is_usual &= before[axis] <= op.kernel[axis] / 2;
    }
    if (is_usual) return add(op, {in(0)});
    require(!op.ceil_mode && (is_max || op.count_include_pad));
    op.pad = {};
    return add(op,
               {add(op::Pad{PadMode::kConstant, before, after, is_max ? -kInfinity : 0}, {in(0)})});
  }

  Value global_pool() {
    require(rank() >= 3);
    return add(op::Pool{.kind = node_.type == "GlobalMaxPool" ? PoolKind::kMax : PoolKind::kAverage,
                        .adaptive_output = to_dims(Integers(rank() - 2, 1))},
               {in(0)});
  }

  Value mean() {
    const Integers axes = list(1, "axes");
    require(!axes.empty() && axes.size() <= 3 && std::ranges::count(shape(), 0) == 0);
    return add(op::Mean{to_dims(axes), node_.integer("keepdims", 1) != 0}, {in(0)});
  }

  // How each spatial axis grows, where that is known; and the operation's size or scales.
  std::vector<double> read_sizes(op::Resample& op) const {
    const Integers input = shape();
    std::vector<double> growth;
    if (node_.input(3).exists()) {
      const Integers sizes = list(3, "");
      require(sizes.size() == input.size() && sizes[0] == input[0] && sizes[1] == input[1]);
      for (std::size_t axis = 2; axis < sizes.size(); ++axis) {
        op.size.push_back(sizes[axis]);
        growth.push_back(static_cast<double>(sizes[axis]) / static_cast<double>(input[axis]));
      }
      return growth;
    }
    const auto scales = node_.input(2).floats();
    require(scales && scales->size() == input.size() && (*scales)[0] == 1 && (*scales)[1] == 1);
    op.scales.assign(scales->begin() + 2, scales->end());
    // Whole scales leave no doubt about the size, nor about whether it or the scale counts.
    require(
        std::ranges::all_of(op.scales, [](double scale) { return scale == std::floor(scale); }));
    return op.scales;
  }

  Value resize() {
    require(node_.version() >= 11 && rank() >= 3 && !node_.has("axes") &&
            node_.integer("antialias", 0) == 0 && node_.integer("exclude_outside", 0) == 0 &&
            node_.text("keep_aspect_ratio_policy", "stretch") == "stretch");
    const std::string mode = node_.text("mode", "nearest");
    const std::string grid = node_.text("coordinate_transformation_mode", "half_pixel");
    op::Resample op{.aligns_corners = grid == "align_corners"};
    const std::vector<double> growth = read_sizes(op);
    const bool is_centred =
        grid == "half_pixel" || (grid == "pytorch_half_pixel" && std::ranges::min(growth) >= 1);
    if (mode == "nearest") {
      // With other scales, the two would round some positions to different inputs.
      const auto is_power_of_two = [](double scale) {
        int exponent = 0;
        return scale >= 1 && std::frexp(scale, &exponent) == 0.5;
      };
      const std::string rounding = node_.text("nearest_mode", "round_prefer_floor");
      require(std::ranges::all_of(growth, is_power_of_two) &&
              (rounding == "floor" ? grid == "asymmetric" : is_centred && rounding != "ceil"));
    } else {
      op.method = mode == "linear" ? Interpolation::kLinear : Interpolation::kCubic;
      require((is_centred || op.aligns_corners) && node_.real("cubic_coeff_a", -0.75f) == -0.75f);
    }
    return add(op, {in(0)});
  }

  Value pad() {
    static const std::map<std::string, PadMode> kModes{{"constant", PadMode::kConstant},
                                                       {"reflect", PadMode::kReflect},
                                                       {"edge", PadMode::kReplicate},
                                                       {"wrap", PadMode::kCircular}};
    const auto [before, after] = halves(list(1, "pads"));
    const std::string mode = node_.text("mode", "constant");
    require(kModes.contains(mode) && !node_.input(3).exists() && std::ssize(before) == rank());
    // ONNX Runtime also wraps more than once round a short axis.
    require(mode != "wrap" || std::ranges::min(shape()) > 0);
    return add(op::Pad{kModes.at(mode), before, after, scalar(2, "value", 0)}, {in(0)});
  }

  Value transpose() {
    Dims order = dims("perm");
    while (!node_.has("perm") && std::ssize(order) < rank()) {
      order.push_back(rank() - 1 - std::ssize(order));
    }
    return add(op::Permute{order}, {in(0)});
  }

  Value reshape() {
    Dims target = to_dims(list(1, "shape"));
    for (std::size_t axis = 0; axis < target.size(); ++axis) {
      if (target[axis] != 0 || node_.integer("allowzero", 0) != 0) continue;
      target[axis] = Reshape::size_of_axis(static_cast<Index>(axis));
    }
    return add(Reshape{target}, {in(0)});
  }

  Value flatten() {
    const Index axis = node_.integer("axis", 1);
    const Integers input = shape();
    require(axis == 1 ||
            (axis >= 0 && axis <= rank() && rank() > 0 && std::ranges::min(input) > 0));
    Index rows = 1;
    for (Index i = 0; i < axis; ++i) rows *= input[i];
    return add(Reshape{{axis == 1 ? Reshape::size_of_axis(0) : rows, Reshape::kRest}}, {in(0)});
  }

  std::vector<bool> marked_axes(const Integers& axes, Index count) const {
    std::vector<bool> is_marked(count);
    require(!axes.empty());
    for (const Index axis : axes) is_marked[axis_of(axis, count)] = true;
    return is_marked;
  }

  Value squeeze() {
    const std::vector<bool> is_dropped = marked_axes(list(1, "axes"), rank());
    Dims target;
    for (Index axis = 0; axis < rank(); ++axis) {
      if (!is_dropped[axis]) target.push_back(Reshape::size_of_axis(axis));
    }
    return add(Reshape{target}, {in(0)});
  }

  Value unsqueeze() {
    const Integers axes = list(1, "axes");
    Dims target;
    Index old = 0;
    for (const bool is_new : marked_axes(axes, rank() + std::ssize(axes))) {
      target.push_back(is_new ? 1 : Reshape::size_of_axis(old++));
    }
    return add(Reshape{target}, {in(0)});
  }

  Value slice() {
    const Integers starts = list(1, "starts");
    const Integers ends = list(2, "ends");
    const Integers axes = list(3, "axes");
    const Integers steps = list(4, "steps");
    Value value = in(0);
    for (std::size_t i = 0; i < starts.size(); ++i) {
      const Index step = steps.empty() ? 1 : steps.at(i);
      require(step > 0);
      const Index axis = axes.empty() ? static_cast<Index>(i) : axes.at(i);
      value = add(op::Slice{axis, starts[i], ends.at(i), step}, {value});
    }
    return value;
  }

  Value split() {
    const Index axis = axis_of(node_.integer("axis", 0), rank());
    const Index whole = shape()[axis];
    const Index parts = std::ssize(node_.outputs);
    Integers sizes = list(1, "split");
    if (sizes.empty()) {
      require(whole > 0);
      sizes.assign(parts, (whole + parts - 1) / parts);
    }
    std::vector<Value> values;
    for (Index part = 0, begin = 0; part < parts; begin += sizes[part++]) {
      values.push_back(add(op::Slice{axis, begin, begin + sizes.at(part)}, {in(0)}));
      builder_.name(node_.output(part), values.back());
    }
    outputs_ = values.size();
    return values.at(0);
  }

  Value concat() {
    std::vector<Value> parts;
    for (const Edge& edge : node_.inputs) parts.push_back(builder_.take(edge));
    return add(op::Concat{node_.integer("axis", 0)}, parts);
  }

  // One direction's gates of a weight, or of one half of the biases, in the engine's order.
  Value gates(std::size_t input, Index direction, Index half, const Integers& order) {
    if (!node_.input(input).exists()) return Graph::kAbsent;
    const Index hidden = node_.integer("hidden_size", 0);
    Dims without_directions{Reshape::size_of_axis(1)};
    if (rank(input) == 3) without_directions.push_back(Reshape::size_of_axis(2));
    const Value all = add(Reshape{without_directions},
                          {add(op::Slice{0, direction, direction + 1}, {in(input)})});
    std::vector<Value> parts;
    for (const Index gate : order) {
      const Index begin = (half * std::ssize(order) + gate) * hidden;
      parts.push_back(add(op::Slice{0, begin, begin + hidden}, {all}));
    }
    return add(op::Concat{0}, parts);
  }

  Value rnn() {
    for (const char* const unusual : {"activations", "clip"}) require(!node_.has(unusual));
    require(node_.integer("layout", 0) == 0 && node_.integer("input_forget", 0) == 0 &&
            !node_.input(4).exists() && !node_.input(7).exists() && node_.has("hidden_size"));
    const std::string way = node_.text("direction", "forward");
    op::Rnn op{RnnCell::kTanh, way == "forward"   ? RnnDirection::kForward
                               : way == "reverse" ? RnnDirection::kReverse
                                                  : RnnDirection::kBoth};
    Integers order{0};
    if (node_.type == "LSTM") {
      op.cell = RnnCell::kLstm;
      order = {0, 2, 3, 1};  // ONNX has i, o, f, g.
    } else if (node_.type == "GRU") {
      op.cell =
          node_.integer("linear_before_reset", 0) != 0 ? RnnCell::kGru : RnnCell::kGruResetBefore;
      order = {1, 0, 2};  // ONNX has z, r, n.
    }
    const Index directions = op.direction == RnnDirection::kBoth ? 2 : 1;
    std::vector operands{in(0), in(5), in(6)};
    for (Index each = 0; each < directions; ++each) {
      operands.insert(operands.end(), {gates(1, each, 0, order), gates(2, each, 0, order),
                                       gates(3, each, 0, order), gates(3, each, 1, order)});
    }
    const Value sequence = add(op, operands);
    for (outputs_ = 1; outputs_ < node_.outputs.size(); ++outputs_) {
      builder_.name(node_.output(outputs_), add(op::FinalState{outputs_ == 2}, {sequence}));
    }
    const Dims apart{Reshape::size_of_axis(0), Reshape::size_of_axis(1), directions,
                     node_.integer("hidden_size", 0)};
    return add(op::Permute{{0, 2, 1, 3}}, {add(Reshape{apart}, {sequence})});
  }

  const Node& node_;
  Builder& builder_;
  std::size_t outputs_ = 1;  // How many the translation has made.
};

}  // namespace

void translate(const Node& node, Builder& builder) { Translation(node, builder).run(); }

}  // namespace cliffless::ort
