// What is folded into a weight is only written down here, as more nodes. They are constant, and so
// are computed once.

#include "graph/rewrite.h"

#include <optional>

namespace cliffless::graph {
namespace {

bool is_zero(const Dims& dims) { return dims == filled(dims.size(), 0); }

class Rewriter {
 public:
  Rewriter(const ShapedGraph& given, std::span<const Dims> inputs)
      : given_(given), uses_(count_uses(given.graph())), made_(inputs) {}

  ShapedGraph run() && {
    std::vector<Value> renamed;
    for (Value value = 0; value < given_.size(); ++value) {
      Node node = given_.node(value);
      for (Value& operand : node.operands) {
        if (operand != kAbsent) operand = renamed[operand];
      }
      const Value first_new = made_.size();
      const Value made = std::visit([&](const auto& op) { return visit(op, node); }, node.op);
      renamed.push_back(made);
      is_shared_.resize(static_cast<std::size_t>(made_.size()));
      if (made >= first_new || uses_[value] > 1) is_shared_[made] = uses_[value] > 1;
    }
    for (const Value value : given_.graph().outputs()) made_.output(renamed[value]);
    return std::move(made_);
  }

 private:
  template <class Op>
  Value visit(const Op& op, const Node& node) {
    return made_.add(op, node.operands);
  }

  Value visit(const op::Pad& op, const Node& node) {
    return is_zero(op.before) && is_zero(op.after) ? node.operand(0) : made_.add(op, node.operands);
  }

  Value visit(op::Conv op, const Node& node) {
    std::vector<Value> operands = node.operands;
    const auto* const pad = made_.as<op::Pad>(operands[0]);
    if (pad == nullptr || pad->mode != PadMode::kConstant || pad->value != 0 || op.transposed ||
        op.padding) {
      return made_.add(op, operands);
    }
    const PadProblem pads = made_.pad_problem(made_.node(operands[0]));
    if (is_zero({pads.before[0], pads.before[1], pads.after[0], pads.after[1]})) {
      const ConvProblem problem = made_.conv_problem(node);
      op.pad_begin = op.pad_end = {};
      for (std::size_t axis = 0; axis < problem.axes.size(); ++axis) {
        op.pad_begin.push_back(problem.axes[axis].pad_begin + pads.before[axis + 2]);
        op.pad_end.push_back(problem.axes[axis].pad_end + pads.after[axis + 2]);
      }
      operands[0] = made_.node(operands[0]).operand(0);
    }
    return made_.add(op, operands);
  }

  Value visit(const op::Combine& op, const Node& node) {
    Value left = node.operand(0);
    Value right = node.operand(1);
    const bool commutes = op.function == Arithmetic::kAdd || op.function == Arithmetic::kMultiply;
    if (commutes && made_.is_constant(left)) std::swap(left, right);
    if (const std::optional<float> slope = only_value(right);
        op.function == Arithmetic::kPrelu && slope && elements_of(made_.shape(right)) == 1 &&
        made_.shape(right).size() <= made_.shape(left).size()) {
      return made_.add(op::Activate{Activation::kLeakyRelu, *slope}, {left});
    }
    if (op.function == Arithmetic::kMultiply) {
      for (const auto& [gate, x] : {std::pair{left, right}, std::pair{right, left}}) {
        const auto* const of = made_.as<op::Activate>(gate);
        if (of != nullptr && of->function == Activation::kSigmoid &&
            made_.node(gate).operand(0) == x) {
          return made_.add(op::Activate{Activation::kSilu}, {x});
        }
      }
    }
    return folded(op.function, left, right);
  }

  Value visit(const op::BatchNorm& op, const Node& node) {
    const Value deviation = made_.add(
        op::Activate{Activation::kSqrt},
        {combined(Arithmetic::kAdd, node.operand(4), number(static_cast<float>(op.epsilon)))});
    const Value scale = combined(Arithmetic::kDivide, or_number(node.operand(1), 1), deviation);
    const Value shift = combined(Arithmetic::kSubtract, or_number(node.operand(2), 0),
                                 combined(Arithmetic::kMultiply, node.operand(3), scale));
    const std::size_t rank = made_.shape(node.operand(0)).size();
    const Value scaled = folded(Arithmetic::kMultiply, node.operand(0), along(scale, rank, 1));
    return folded(Arithmetic::kAdd, scaled, along(shift, rank, 1));
  }

  Value visit(const op::WeightNorm& op, const Node& node) {
    const Value direction = node.operand(0);
    const Dims shape = made_.shape(direction);
    const std::size_t axis = axis_in(shape, op.axis);
    Dims order{static_cast<Index>(axis)};
    for (std::size_t other = 0; other < shape.size(); ++other) {
      if (other != axis) order.push_back(static_cast<Index>(other));
    }
    Value squares = combined(Arithmetic::kMultiply, direction, direction);
    squares = made_.add(op::Reshape{{op::Reshape::size_of_axis(0), op::Reshape::kRest}},
                        {made_.add(op::Permute{order}, {squares})});
    const Value count = number(static_cast<float>(made_.shape(squares)[1]));
    const Value sum = combined(Arithmetic::kMultiply, made_.add(op::Mean{{1}}, {squares}), count);
    const Value norm = along(made_.add(op::Activate{Activation::kSqrt}, {sum}), shape.size(), axis);
    return combined(Arithmetic::kMultiply, direction,
                    combined(Arithmetic::kDivide, node.operand(1), norm));
  }

  Value visit(const op::Reshape& op, const Node& node) {
    const auto* const norm = made_.as<op::GroupNorm>(node.operand(0));
    if (norm != nullptr && norm->groups == 0) return regrouped(op, node, norm->epsilon);
    // A reshape that keeps a linear layer's features moves before it, and parts it from nothing.
    const Value layer = node.operand(0);
    const std::size_t last = op.shape.size() - 1;
    if (made_.as<op::Linear>(layer) == nullptr || is_shared_[layer] || op.shape.size() == 0 ||
        std::ranges::min(op.shape) < op::Reshape::kRest ||
        !made_.is_constant(made_.node(layer).operand(1))) {
      return made_.add(op, node.operands);
    }
    std::vector<Value> operands = made_.node(layer).operands;
    const Dims weight = made_.shape(operands[1]);
    if (op.shape[last] != weight[0]) return made_.add(op, node.operands);
    Dims shape = op.shape;
    shape[last] = weight[1];
    operands[0] = made_.add(op::Reshape{shape}, {operands[0]});
    return made_.add(op::Linear{}, operands);
  }

  // Exporters spell a group norm as an instance norm between two reshapes.
  Value regrouped(const op::Reshape& op, const Node& node, double epsilon) {
    const Node inner = made_.node(node.operand(0));
    const auto* const split = made_.as<op::Reshape>(inner.operand(0));
    const Index groups = made_.shape(node.operand(0))[1];
    const Dims by_groups{op::Reshape::size_of_axis(0), groups, op::Reshape::kRest};
    const Index batch = made_.shape(node.operand(0))[0];
    if (split == nullptr || split->shape != by_groups || only_value(inner.operand(1)) != 1.0f ||
        only_value(inner.operand(2)) != 0.0f || op.shape.size() < 2 || op.shape[0] != batch ||
        op.shape[1] % groups != 0 || std::ranges::min(op.shape) < 1) {
      return made_.add(op, node.operands);
    }
    const Value whole = made_.add(op, {made_.node(inner.operand(0)).operand(0)});
    return made_.add(op::GroupNorm{groups, epsilon}, {whole});
  }

  Value combined(Arithmetic function, Value left, Value right) {
    return made_.add(op::Combine{function}, {left, right});
  }

  Value number(float value, const Dims& shape = {}) {
    const auto owner = std::make_shared<float>(value);
    return made_.add(op::Constant{{owner.get(), shape, filled(shape.size(), 0)}, owner}, {});
  }

  Value or_number(Value value, float otherwise, const Dims& shape = {}) {
    return value != kAbsent ? value : number(otherwise, shape);
  }

  // A vector, laid along one of `rank` axes.
  Value along(Value vector, std::size_t rank, std::size_t axis) {
    Dims shape = filled(rank, 1);
    shape[axis] = op::Reshape::kRest;
    return made_.add(op::Reshape{shape}, {vector});
  }

  // Of a constant vector whose elements are all the same.
  std::optional<float> only_value(Value value) const {
    while (made_.as<op::Reshape>(value) != nullptr) value = made_.node(value).operand(0);
    const auto* const constant = made_.as<op::Constant>(value);
    if (constant == nullptr) return std::nullopt;
    const ConstTensor& tensor = constant->tensor;
    const Index count = elements_of(tensor.shape);
    if (count == 0 || (count > 1 && tensor.shape.size() > 1)) return std::nullopt;
    for (Index i = 1; i < count; ++i) {
      if (tensor.data[i * tensor.strides[0]] != *tensor.data) return std::nullopt;
    }
    return *tensor.data;
  }

  // The axis of a value's channels, if it is a layer that can take a scale and a shift in.
  std::optional<std::size_t> foldable_axis(Value value) const {
    const Node& node = made_.node(value);
    const auto* const conv = made_.as<op::Conv>(value);
    const bool is_linear = made_.as<op::Linear>(value) != nullptr;
    const bool is_layer = is_linear || made_.as<op::GroupNorm>(value) != nullptr ||
                          (conv != nullptr && (!conv->transposed || conv->groups == 1));
    if (!is_layer || (value < std::ssize(is_shared_) && is_shared_[value]) ||
        !made_.is_constant(node.operand(1)) || !made_.is_constant(node.operand(2))) {
      return std::nullopt;
    }
    return is_linear ? made_.shape(value).size() - 1 : 1;
  }

  Value folded(Arithmetic function, Value layer, Value factor) {
    const std::optional<std::size_t> axis = foldable_axis(layer);
    const Dims shape = made_.shape(layer);
    const Dims other = made_.shape(factor);
    if (!axis || function == Arithmetic::kPrelu || !made_.is_constant(factor) ||
        other.size() > shape.size()) {
      return combined(function, layer, factor);
    }
    const std::size_t missing = shape.size() - other.size();
    const Index count = elements_of(other);
    if (count != 1 &&
        (*axis < missing || other[*axis - missing] != count || count != shape[*axis])) {
      return combined(function, layer, factor);
    }
    Node node = made_.node(layer);
    const Dims channels{shape[*axis]};
    Value weight = node.operand(1);
    if (function == Arithmetic::kMultiply || function == Arithmetic::kDivide) {
      const auto* const conv = std::get_if<op::Conv>(&node.op);
      weight = or_number(weight, 1, channels);
      weight =
          combined(function, weight,
                   along(factor, made_.shape(weight).size(), conv && conv->transposed ? 1 : 0));
    }
    const Value bias =
        combined(function, or_number(node.operand(2), 0, channels), along(factor, 1, 0));
    return made_.add(node.op, {node.operand(0), weight, bias});
  }

  const ShapedGraph& given_;
  std::vector<int> uses_;
  ShapedGraph made_;
  std::vector<bool> is_shared_;  // Whether a new value has more than one user.
};

}  // namespace

ShapedGraph rewrite(const ShapedGraph& given, std::span<const Dims> inputs) {
  return Rewriter(given, inputs).run();
}

}  // namespace cliffless::graph
