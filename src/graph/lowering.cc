// Turns nodes into steps. A convolution writes channels-last, every other step keeps the layout
// that it is given, and permutes, slices and most reshapes are views. So layouts seldom change.

#include "graph/lowering.h"

#include "base/text.h"
#include "cpu/map/plan.h"
#include "cpu/norm/layer_norm.h"
#include "cpu/pad/plan.h"
#include "cpu/resample/plan.h"
#include "graph/fusion.h"
#include "graph/layers.h"
#include "graph/placement.h"

namespace cliffless::graph {
namespace {

grid::Shape as_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

class Lowering {
 public:
  Lowering(const ShapedGraph& graph, const Boundary& boundary, const Context& context)
      : graph_(graph),
        boundary_(boundary),
        context_(context),
        model_(context.options.machine, kernels::table(context.options.machine.isa)),
        fusion_(graph),
        places_(graph, boundary.outputs) {}

  Program run() && {
    for (value_ = 0; value_ < graph_.size(); ++value_) {
      if (!fusion_.is_root(value_) && graph_.as<op::Input>(value_) == nullptr) continue;
      group_ = fusion_.group_of(value_);
      if (elements_of(shape()) == 0 && graph_.as<op::Input>(value_) == nullptr) {
        places_.make(value_, row_major(shape().size()));
      } else if (group_.head == kAbsent) {
        add_elementwise();
      } else {
        std::visit([&](const auto& op) { add(op); }, node().op);
      }
    }
    const std::vector<Value>& outputs = graph_.graph().outputs();
    for (std::size_t index = 0; index < outputs.size(); ++index) {
      copy(places_.of(outputs[index]), places_.output(index));
    }
    return {places_.take_buffers(), std::move(steps_), context_};
  }

 private:
  const Node& node() const { return graph_.node(group_.head); }
  Dims shape() const { return graph_.shape(value_); }
  Place operand(std::size_t index) const { return places_.of(node().operand(index)); }
  Place result_like(const Place& input) { return places_.make(value_, input.order()); }
  const Machine& machine() const { return model_.machine(); }

  void add_step(std::string name, std::vector<Place> tensors,
                std::unique_ptr<Operation> operation) {
    steps_.push_back({std::move(tensors), std::move(operation), std::nullopt, std::move(name)});
  }

  // The last of the tensors is the result.
  void add_map(const char* name, std::vector<Place> tensors, const std::vector<MapStep>& steps) {
    const int inputs = static_cast<int>(tensors.size()) - 1;
    const Dims whole = tensors.back().shape;
    std::vector<grid::Shape> strides;
    for (const Place& place : tensors)
      strides.push_back(as_shape(place.broadcast_to(whole).strides));
    const MapProblem problem{
        as_shape(whole), inputs, steps, {inputs + static_cast<int>(steps.size()) - 1}};
    add_step(text(name, ' ', whole), std::move(tensors), plan_map(problem, strides, model_));
  }

  Place copy(const Place& from, const Place& to) {
    if (from != to && elements_of(to.shape) > 0)
      add_map("copy", {from, to}, {{MapFunction::kCopy}});
    return to;
  }

  Place contiguous(const Place& place) {
    if (!place.exists() || place.is_contiguous()) return place;
    return copy(place, places_.fresh(place.shape, row_major(place.shape.size())));
  }

  Place reshaped(const Place& place, const Dims& target) {
    const std::optional<Place> view = place.reshaped(target);
    return view ? *view : contiguous(place).reshaped(target).value();
  }

  Place with_dense_rows(const Place& place) {
    return !place.exists() || place.strides[place.shape.size() - 1] == 1 ? place
                                                                         : contiguous(place);
  }

  void add(const op::Input& /*op*/) {
    const Dims& strides = boundary_.inputs[inputs_];
    places_.set(value_, places_.add_buffer({Buffer::Kind::kInput, inputs_++}, shape(), strides));
  }

  void add(const op::Constant& op) {
    places_.set(value_, places_.add_buffer({Buffer::Kind::kConstant, 0, op.tensor.data}, shape(),
                                           op.tensor.strides));
  }

  void add(const op::Permute& op) { places_.set(value_, operand(0).permuted(op.order)); }
  void add(const op::Reshape& /*op*/) { places_.set(value_, reshaped(operand(0), shape())); }

  void add(const op::Slice& op) {
    const std::size_t axis = axis_in(shape(), op.axis);
    const Index first = graph_.slice_of(node()).begin;
    places_.set(value_, operand(0).narrowed(axis, first, shape()[axis], op.step));
  }

  void add(const op::Concat& op) {
    const std::size_t axis = axis_in(shape(), op.axis);
    const Place whole = result_like(operand(0));
    Index first = 0;
    for (const Value value : node().operands) {
      const Place part = places_.of(value);
      copy(part, whole.narrowed(axis, first, part.shape[axis]));
      first += part.shape[axis];
    }
  }

  // The result is laid out like the largest operand, and like our own rather than the caller's.
  void add_elementwise() {
    std::vector<Place> tensors;
    for (const Value input : group_.inputs) tensors.push_back(places_.of(input));
    const Place leader = std::ranges::max(tensors, {}, [&](const Place& place) {
      return std::pair{elements_of(place.shape),
                       places_.buffer_of(place).kind == Buffer::Kind::kArena};
    });
    tensors.push_back(result_like(leader.broadcast_to(shape())));
    add_map("elementwise", std::move(tensors), group_.steps);
  }

  void add(const op::Conv& /*op*/) {
    const std::size_t rank = shape().size();
    const bool fills_lanes = shape()[1] >= blocking::graph::kFewestLaneChannels;
    add_conv(places_.make(value_, fills_lanes ? channels_last(rank) : row_major(rank)), operand(1),
             [](const Place& place) { return place; });
  }

  void add(const op::Linear& /*op*/) {
    const std::size_t rank = graph_.conv_problem(node()).axes.size() + 2;
    Dims order{0, -1};
    Place weight = operand(1);
    while (order.size() < rank) {
      order.push_back(std::ssize(order) - 1);
      weight.shape.push_back(1);
      weight.strides.push_back(1);
    }
    add_conv(places_.make(value_, row_major(shape().size())), weight, [&](const Place& place) {
      Dims widened = filled(rank - place.shape.size(), 1);
      for (const Index size : place.shape) widened.push_back(size);
      return place.broadcast_to(widened).permuted(order);
    });
  }

  // `as_image` gives a tensor the axes of the convolution.
  template <class AsImage>
  void add_conv(const Place& output, const Place& weight, const AsImage& as_image) {
    ConvSpec spec{graph_.conv_problem(node()),
                  {as_image(operand(0)), weight, contiguous(operand(2)), as_image(output)}};
    if (const Buffer& buffer = places_.buffer_of(weight); buffer.kind == Buffer::Kind::kConstant) {
      spec.constant_weight = buffer.constant + weight.offset;
    }
    for (const Value input : std::span(group_.inputs).subspan(1)) {
      spec.tensors.push_back(as_image(places_.of(input).broadcast_to(shape())));
    }
    spec.tail = group_.steps;
    take_clamp(spec);
    steps_.push_back({spec.tensors, nullptr, spec});
  }

  // Moves a first step to the registers if it clamps the sums, and nothing else needs them.
  static void take_clamp(ConvSpec& spec) {
    const auto reads_sums = [](const MapStep& step) { return step.a == 0 || step.b == 0; };
    if (spec.tail.empty() || spec.tail[0].function != MapFunction::kClamp ||
        !reads_sums(spec.tail[0]) || std::ranges::count_if(spec.tail, reads_sums) > 1) {
      return;
    }
    spec.clamp = spec.tail[0];
    spec.tail.erase(spec.tail.begin());
    const int clamped = static_cast<int>(spec.tensors.size()) - ConvSpec::kOutput;
    for (MapStep& step : spec.tail) {
      for (int* const value : {&step.a, &step.b}) {
        if (*value >= clamped) *value = *value == clamped ? 0 : *value - 1;
      }
    }
  }

  void add(const op::GroupNorm& /*op*/) {
    const NormProblem problem = graph_.norm_problem(node());
    const std::vector tensors{operand(0), operand(1), operand(2), result_like(operand(0))};
    const auto activation = group_.steps.empty() ? std::nullopt : std::optional(group_.steps[0]);
    add_step(problem.to_string() + (activation ? ", activated" : ""), tensors,
             plan_norm_step(problem, activation, tensors, machine()));
  }

  void add(const op::LayerNorm& op) {
    const Dims whole = shape();
    Dims rows;
    for (Index axis = 0; axis < std::ssize(whole) - op.axes; ++axis) rows.push_back(whole[axis]);
    rows.push_back(elements_of(whole) / elements_of(rows));
    const Dims order = row_major(whole.size());
    places_.set(value_, op.axes == 1 ? places_.make(value_, order) : places_.fresh(whole, order));
    const Place input = reshaped(operand(0), rows);
    const Place output = places_.of(value_).reshaped(rows).value();
    std::vector tensors{input,  contiguous(operand(1)), contiguous(operand(2)), output, Place{},
                        Place{}};
    const LayerNormLayout layout{as_shape(rows), as_shape(input.strides), as_shape(output.strides)};
    add_step(text("layer_norm ", whole), std::move(tensors),
             plan_layer_norm(layout, op.epsilon, model_));
  }

  void add_pool(const PoolProblem& problem, const std::vector<Place>& tensors) {
    add_step(problem.to_string(), tensors, plan_pool_step(problem, tensors, machine()));
  }

  void add(const op::Pool& /*op*/) {
    add_pool(graph_.pool_problem(node()), {operand(0), result_like(operand(0))});
  }

  // An average pool whose spatial axes include those of the mean.
  void add(const op::Mean& op) {
    const Dims given = operand(0).shape;
    Dims kept = given;
    for (const Index axis : op.axes) kept[axis_in(given, axis)] = 1;
    const Place result =
        op.keeps_axes ? result_like(operand(0)) : places_.make(value_, row_major(shape().size()));
    const auto widened = [](const Place& place) {
      Dims all = filled(Dims::kMaxRank - place.shape.size(), 1);
      for (const Index size : place.shape) all.push_back(size);
      return place.broadcast_to(all);
    };
    const Place input = widened(operand(0));
    const Place output = widened(result.reshaped(kept).value());
    Dims order = input.order();
    Index* const first = &order[0];
    Index* const means = std::stable_partition(first, first + order.size(), [&](Index axis) {
      return input.shape[axis] == output.shape[axis];
    });
    std::rotate(first + 1, means - 1, means);  // The innermost kept axis holds the channels.
    const std::vector tensors{input.permuted(order), output.permuted(order)};
    PoolProblem problem{PoolKind::kAverage, tensors[0].shape[0], tensors[0].shape[1]};
    for (std::size_t axis = 2; axis < Dims::kMaxRank; ++axis) {
      problem.axes.push_back(
          {.input = tensors[0].shape[axis], .adaptive_output = tensors[1].shape[axis]});
    }
    add_pool(problem, tensors);
  }

  void add(const op::Resample& /*op*/) {
    const ResampleProblem problem = graph_.resample_problem(node());
    const Place output = result_like(operand(0));
    add_step(problem.to_string(), {operand(0), output},
             plan_resample(problem, false, operand(0).strides, output.strides, model_));
  }

  void add(const op::Pad& /*op*/) {
    const PadProblem problem = graph_.pad_problem(node());
    const Place output = result_like(operand(0));
    add_step(problem.to_string(), {operand(0), output},
             plan_pad(problem, false, operand(0).strides, output.strides, model_));
  }

  void add(const op::Rnn& op) {
    const RnnProblem problem = graph_.rnn_problem(node());
    const Dims state{problem.directions(), problem.batch, problem.hidden};
    places_.set(value_, places_.fresh(shape(), row_major(3)));
    auto& [hidden, cell] = final_states_[value_];
    hidden = places_.fresh(state, row_major(3));
    if (op.cell == RnnCell::kLstm) cell = places_.fresh(state, row_major(3));
    std::vector tensors{places_.of(value_), hidden, cell};
    for (Index index = 0; index < 3 + 4 * problem.directions(); ++index) {
      tensors.push_back(index < 3 ? with_dense_rows(operand(index)) : operand(index));
    }
    add_step(problem.to_string(), tensors, plan_rnn_step(problem, tensors, machine()));
  }

  void add(const op::FinalState& op) {
    places_.set(value_, final_states_.at(node().operand(0))[op.is_cell ? 1 : 0]);
  }

  template <class Op>
  void add(const Op& /*op*/) {
    ensure(false, "rewriting and fusing leave no other head");
  }

  const ShapedGraph& graph_;
  const Boundary& boundary_;
  const Context& context_;
  cost::Model model_;
  Fusion fusion_;
  Placement places_;
  std::vector<Step> steps_;
  std::map<Value, std::array<Place, 2>> final_states_;
  Index inputs_ = 0;
  Value value_ = 0;      // The root at hand,
  Fusion::Group group_;  // and its group.
};

}  // namespace

Program lower(const ShapedGraph& graph, const Boundary& boundary, Context context) {
  double weights = 0;
  for (Value value = 0; value < graph.size(); ++value) {
    if (graph.as<op::Constant>(value) != nullptr) weights += real(elements_of(graph.shape(value)));
  }
  context.has_cold_weights = weights * kFloatBytes > blocking::common::kOwnShareOfL3 *
                                                         real(context.options.machine.l3_bytes);
  return Lowering(graph, boundary, context).run();
}

}  // namespace cliffless::graph
