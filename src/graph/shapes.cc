#include "graph/shapes.h"

#include <cmath>
#include <utility>

#include "base/text.h"

namespace cliffless::graph {
namespace {

// One value for each of `rank` axes.
Dims per_axis(const char* name, const Dims& given, std::size_t rank, Index usual) {
  if (given.size() == 0) return filled(rank, usual);
  if (given.size() != rank) fail(name, " is ", given, ", but there are ", rank, " axes");
  return given;
}

Dims tail_of(const Dims& dims, std::size_t first) {
  Dims rest;
  for (std::size_t axis = first; axis < dims.size(); ++axis) rest.push_back(dims[axis]);
  return rest;
}

}  // namespace

Index elements_of(const Dims& shape) {
  Index count = 1;
  for (const Index size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > Index{1} << 56) {
      fail("no tensor can be ", shape);
    }
  }
  return count;
}

Dims filled(std::size_t rank, Index value) {
  Dims dims;
  while (dims.size() < rank) dims.push_back(value);
  return dims;
}

std::size_t axis_in(const Dims& shape, Index axis) {
  const Index rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) fail("a tensor of ", shape, " has no axis ", axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

struct ShapedGraph::Inference {
  Dims at(std::size_t index) const { return graph.operand_shape(node, index); }

  void expect(std::size_t index, const char* name, const Dims& shape) const {
    if (node.operand(index) == kAbsent || at(index) == shape) return;
    fail("the ", name, " is ", at(index), ", but must be ", shape);
  }

  Dims with_affine(const Dims& shape) const {
    expect(1, "weight", shape);
    expect(2, "bias", shape);
    return at(0);
  }

  Dims operator()(const op::Input& /*op*/) const {
    if (graph.inputs_taken_ == graph.inputs_.size()) fail("there are too few inputs");
    return graph.inputs_[graph.inputs_taken_++];
  }

  Dims operator()(const op::Constant& op) const {
    const ConstTensor& tensor = op.tensor;
    if (tensor.strides.size() != tensor.shape.size()) fail("a constant lacks some strides");
    if (tensor.data == nullptr && elements_of(tensor.shape) > 0) fail("a constant has no data");
    return tensor.shape;
  }

  Dims operator()(const op::Conv& /*op*/) const {
    const ConvProblem problem = graph.conv_problem(node);
    expect(1, "weight", problem.weight_shape());
    expect(2, "bias", {problem.out_channels});
    return problem.output_shape();
  }

  Dims operator()(const op::Linear& /*op*/) const {
    Dims shape = at(0);
    Index& features = shape[axis_in(shape, -1)];
    expect(1, "weight", {at(1)[0], features});
    features = at(1)[0];
    expect(2, "bias", {features});
    return shape;
  }

  Dims operator()(const op::Activate& /*op*/) const { return at(0); }

  Dims operator()(const op::Combine& /*op*/) const {
    Dims shape = filled(std::max(at(0).size(), at(1).size()), 1);
    for (const Dims& each : {at(0), at(1)}) {
      for (std::size_t axis = 0; axis < each.size(); ++axis) {
        Index& size = shape[shape.size() - each.size() + axis];
        if (size != 1 && each[axis] != 1 && size != each[axis]) {
          fail(at(0), " and ", at(1), " cannot be broadcast together");
        }
        if (size == 1) size = each[axis];
      }
    }
    return shape;
  }

  Dims operator()(const op::BatchNorm& /*op*/) const {
    const Dims channels{at(0)[axis_in(at(0), 1)]};
    if (at(3) != channels || at(4) != channels) fail("the statistics must be ", channels);
    return with_affine(channels);
  }

  Dims operator()(const op::GroupNorm& /*op*/) const {
    return with_affine({at(0)[axis_in(at(0), 1)]});
  }

  Dims operator()(const op::LayerNorm& op) const {
    if (op.axes < 1) fail("a layer norm needs an axis");
    return with_affine(tail_of(at(0), axis_in(at(0), -op.axes)));
  }

  Dims operator()(const op::WeightNorm& op) const {
    Dims length = filled(at(0).size(), 1);
    const std::size_t axis = axis_in(length, op.axis);
    length[axis] = at(0)[axis];
    if (at(1) != length) fail("the length is ", at(1), ", but must be ", length);
    return at(0);
  }

  Dims operator()(const op::Pool& /*op*/) const { return graph.pool_problem(node).output_shape(); }

  Dims operator()(const op::Mean& op) const {
    constexpr Index kDropped = -1;
    Dims marked = at(0);
    if (op.axes.size() < 1 || op.axes.size() > 3) fail("a mean takes one to three axes");
    for (const Index axis : op.axes) {
      if (std::exchange(marked[axis_in(marked, axis)], kDropped) == kDropped) {
        fail("a mean names axis ", axis, " twice");
      }
    }
    Dims shape;
    for (const Index size : marked) {
      if (size != kDropped || op.keeps_axes) shape.push_back(size == kDropped ? 1 : size);
    }
    return shape;
  }

  Dims operator()(const op::Resample& /*op*/) const {
    return graph.resample_problem(node).output_shape();
  }

  Dims operator()(const op::Pad& /*op*/) const { return graph.pad_problem(node).output_shape(); }

  Dims operator()(const op::Permute& op) const {
    Dims shape;
    unsigned seen = 0;
    for (const Index axis : op.order) {
      shape.push_back(at(0)[axis_in(at(0), axis)]);
      seen |= 1U << axis_in(at(0), axis);
    }
    if (shape.size() != at(0).size() || seen + 1 != 1U << shape.size()) {
      fail(op.order, " is no order of the axes of ", at(0));
    }
    return shape;
  }

  Dims operator()(const op::Reshape& op) const {
    Dims shape = op.shape;
    Index* rest = nullptr;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      Index& size = shape[axis];
      if (size == op::Reshape::kRest && rest == nullptr) {
        *(rest = &size) = 1;
      } else if (size < op::Reshape::kRest) {
        size = at(0)[axis_in(at(0), op::Reshape::size_of_axis(size))];
      }
    }
    if (rest != nullptr && elements_of(shape) > 0) *rest = elements_of(at(0)) / elements_of(shape);
    if (elements_of(shape) != elements_of(at(0))) fail(at(0), " cannot become ", shape);
    return shape;
  }

  Dims operator()(const op::Slice& op) const {
    Dims shape = at(0);
    shape[axis_in(shape, op.axis)] =
        ceil_div(graph.slice_of(node).size(), std::max<Index>(op.step, 1));
    return shape;
  }

  Dims operator()(const op::Concat& op) const {
    Dims shape = at(0);
    const std::size_t axis = axis_in(shape, op.axis);
    for (std::size_t part = 1; part < node.operands.size(); ++part) {
      Dims expected = shape;
      expected[axis] = at(part)[axis];
      expect(part, "next part", expected);
      shape[axis] += expected[axis];
    }
    return shape;
  }

  Dims operator()(const op::Rnn& /*op*/) const {
    const RnnProblem problem = graph.rnn_problem(node);
    const Index gates = problem.gates() * problem.hidden;
    for (const std::size_t state : {1, 2}) {
      expect(state, "state", {problem.directions(), problem.batch, problem.hidden});
    }
    for (std::size_t first = 3; std::cmp_less(first, 3 + 4 * problem.directions()); first += 4) {
      if (at(first) != Dims{gates, problem.input_size} ||
          at(first + 1) != Dims{gates, problem.hidden}) {
        fail("the weights are ", at(first), " and ", at(first + 1), ", unlike ",
             problem.to_string());
      }
      for (const std::size_t bias : {2, 3}) expect(first + bias, "bias", {gates});
    }
    return problem.sequence_shape(problem.output_size());
  }

  Dims operator()(const op::FinalState& op) const {
    const auto* const layer = graph.as<op::Rnn>(node.operand(0));
    if (layer == nullptr || (op.is_cell && layer->cell != RnnCell::kLstm)) fail("no such state");
    const RnnProblem problem = graph.rnn_problem(graph.node(node.operand(0)));
    return {problem.directions(), problem.batch, problem.hidden};
  }

  ShapedGraph& graph;
  const Node& node;
};

ShapedGraph::ShapedGraph(const Graph& graph, std::span<const Dims> inputs) : ShapedGraph(inputs) {
  for (const Node& each : graph.nodes()) add(each.op, each.operands);
  for (const Value value : graph.outputs()) output(value);
  if (inputs_taken_ != inputs_.size()) {
    fail("graph: it takes ", counted(static_cast<Index>(inputs_taken_), "input"), ", not ",
         inputs_.size());
  }
}

Value ShapedGraph::add(GraphOp op, std::vector<Value> operands) {
  const Value value = graph_.add(std::move(op), std::move(operands));
  try {
    shapes_.push_back(std::visit(Inference{*this, node(value)}, node(value).op));
    elements_of(shapes_.back());
  } catch (const Error& error) {
    fail("graph: node ", value, ": ", error.what());
  }
  is_constant_.push_back(
      as<op::Input>(value) == nullptr &&
      std::ranges::all_of(node(value).operands, [&](Value each) { return is_constant(each); }));
  return value;
}

Dims ShapedGraph::operand_shape(const Node& node, std::size_t index) const {
  if (node.operand(index) == kAbsent) fail("operand ", index, " is missing");
  return shape(node.operand(index));
}

ConvProblem ShapedGraph::conv_problem(const Node& node) const {
  const Dims input = operand_shape(node, 0);
  const Dims weight = operand_shape(node, 1);
  const auto* const op = std::get_if<op::Conv>(&node.op);
  if (op == nullptr) {
    ConvProblem problem{.in_channels = weight[1], .out_channels = weight[0]};
    const bool has_batch = input.size() == Dims::kMaxRank;
    if (has_batch) problem.batch = input[0];
    for (std::size_t axis = has_batch ? 1 : 0; axis + 1 < input.size(); ++axis) {
      problem.axes.push_back({.input = input[axis]});
    }
    if (problem.axes.empty()) problem.axes.emplace_back();
    return problem;
  }
  if (input.size() < 3 || weight.size() != input.size() || op->groups < 1) {
    fail("conv: an input of ", input, " does not fit a weight of ", weight, " in ", op->groups,
         " groups");
  }
  const std::size_t rank = input.size() - 2;
  ConvProblem problem{
      input[0],   input[1], op->transposed ? elements_of({weight[1], op->groups}) : weight[0],
      op->groups, {},       op->transposed};
  for (std::size_t i = 0; i < rank; ++i) {
    const ConvAxis axis{input[i + 2],
                        weight[i + 2],
                        per_axis("the stride", op->stride, rank, 1)[i],
                        per_axis("the dilation", op->dilation, rank, 1)[i],
                        per_axis("the padding", op->pad_begin, rank, 0)[i],
                        per_axis("the padding", op->pad_end, rank, 0)[i],
                        per_axis("the output padding", op->output_padding, rank, 0)[i]};
    problem.axes.push_back(op->padding ? axis.padded(*op->padding, op->transposed) : axis);
  }
  return problem;
}

NormProblem ShapedGraph::norm_problem(const Node& node) const {
  const auto& op = std::get<op::GroupNorm>(node.op);
  const Dims shape = operand_shape(node, 0);
  return {NormKind::kGroup, shape, op.groups == 0 ? shape[1] : op.groups, op.epsilon};
}

PoolProblem ShapedGraph::pool_problem(const Node& node) const {
  const auto& op = std::get<op::Pool>(node.op);
  const Dims input = operand_shape(node, 0);
  if (input.size() < 3) fail("pool: an input of ", input, " has no spatial axis");
  const std::size_t rank = input.size() - 2;
  PoolProblem problem{op.kind, input[0], input[1], {}, op.ceil_mode, op.count_include_pad};
  for (std::size_t i = 0; i < rank; ++i) {
    problem.axes.push_back({input[i + 2], per_axis("the kernel", op.kernel, rank, 1)[i],
                            per_axis("the stride", op.stride, rank, 1)[i],
                            per_axis("the dilation", op.dilation, rank, 1)[i],
                            per_axis("the padding", op.pad, rank, 0)[i],
                            per_axis("the output size", op.adaptive_output, rank, 0)[i]});
  }
  return problem;
}

PadProblem ShapedGraph::pad_problem(const Node& node) const {
  const auto& op = std::get<op::Pad>(node.op);
  const Dims shape = operand_shape(node, 0);
  const auto widened = [&](const Dims& pads) {
    Dims all = filled(shape.size() - std::min(shape.size(), pads.size()), 0);
    for (const Index pad : pads) all.push_back(pad);
    return all;
  };
  return {op.mode, shape, widened(op.before), widened(op.after), op.value};
}

ResampleProblem ShapedGraph::resample_problem(const Node& node) const {
  const auto& op = std::get<op::Resample>(node.op);
  ResampleProblem problem{op.method, operand_shape(node, 0), op.size, op.scales, op.aligns_corners};
  if (op.scales.empty()) problem.scales.resize(op.size.size());
  for (std::size_t i = 0; i < op.scales.size() && i + 2 < problem.shape.size(); ++i) {
    const double size = std::floor(real(problem.shape[i + 2]) * op.scales[i]);
    problem.size.push_back(size > 0 && size < 0x1p60 ? static_cast<Index>(size) : 0);
  }
  return problem;
}

RnnProblem ShapedGraph::rnn_problem(const Node& node) const {
  const auto& op = std::get<op::Rnn>(node.op);
  const Dims input = operand_shape(node, 0);
  if (input.size() != 3) fail("rnn: the sequence is ", input, ", but must have three axes");
  const RnnProblem problem{.cell = op.cell,
                           .steps = input[0],
                           .batch = input[1],
                           .input_size = input[2],
                           .hidden = operand_shape(node, 4)[1],
                           .direction = op.direction,
                           .update_gate_first = op.update_gate_first};
  problem.validate();
  return problem;
}

Range ShapedGraph::slice_of(const Node& node) const {
  const auto& op = std::get<op::Slice>(node.op);
  if (op.step < 1) fail("a slice has the step ", op.step, ", but needs a positive one");
  const Dims shape = operand_shape(node, 0);
  const Index size = shape[axis_in(shape, op.axis)];
  const auto place = [&](Index at) { return std::clamp<Index>(at < 0 ? at + size : at, 0, size); };
  return {place(op.begin), std::max(place(op.begin), place(op.end))};
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Value value : graph.outputs()) ++uses[value];
  for (std::size_t value = uses.size(); value-- > 0;) {
    if (uses[value] == 0) continue;
    for (const Value operand : graph.nodes()[value].operands) {
      if (operand != kAbsent) ++uses[operand];
    }
  }
  return uses;
}

}  // namespace cliffless::graph
