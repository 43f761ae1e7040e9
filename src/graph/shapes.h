#pragma once

// The shapes of a graph's values, and the problems that its nodes then pose.

#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "cliffless/graph.h"
#include "cliffless/norm.h"
#include "problem/pad.h"
#include "problem/resample.h"

namespace cliffless::graph {

using Value = Graph::Value;
using Node = Graph::Node;
inline constexpr Value kAbsent = Graph::kAbsent;

Index elements_of(const Dims& shape);
Dims filled(std::size_t rank, Index value);
std::size_t axis_in(const Dims& shape, Index axis);  // Counts a negative one from the end.

// A graph with the shapes that some inputs give it. It grows node by node.
class ShapedGraph {
 public:
  explicit ShapedGraph(std::span<const Dims> inputs) : inputs_(inputs.begin(), inputs.end()) {}
  ShapedGraph(const Graph& graph, std::span<const Dims> inputs);

  // Throws Error if the operands do not suit the operation.
  Value add(GraphOp op, std::vector<Value> operands);
  void output(Value value) { graph_.output(value); }

  const Graph& graph() const { return graph_; }
  Value size() const { return static_cast<Value>(shapes_.size()); }
  const Node& node(Value value) const { return graph_.nodes()[value]; }
  Dims shape(Value value) const { return shapes_[value]; }
  bool is_constant(Value value) const { return value == kAbsent || is_constant_[value]; }

  template <class Op>
  const Op* as(Value value) const {
    return value == kAbsent ? nullptr : std::get_if<Op>(&node(value).op);
  }

  // A linear layer is a pointwise convolution, whose spatial axes are its leading ones.
  ConvProblem conv_problem(const Node& node) const;
  NormProblem norm_problem(const Node& node) const;
  PoolProblem pool_problem(const Node& node) const;
  PadProblem pad_problem(const Node& node) const;
  ResampleProblem resample_problem(const Node& node) const;
  RnnProblem rnn_problem(const Node& node) const;
  Range slice_of(const Node& node) const;

 private:
  struct Inference;

  Dims operand_shape(const Node& node, std::size_t index) const;

  Graph graph_;
  std::vector<Dims> inputs_;
  std::size_t inputs_taken_ = 0;
  std::vector<Dims> shapes_;
  std::vector<bool> is_constant_;
};

// How many nodes that the outputs depend on take each value. Being an output counts as one more.
std::vector<int> count_uses(const Graph& graph);

}  // namespace cliffless::graph
