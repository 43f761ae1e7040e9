#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cliffless/executor.h"
#include "cliffless/export.h"
#include "cliffless/graph_ops.h"

namespace cliffless {

// A model's inference. It says nothing of its inputs' sizes, nor of layouts. Any input, constant or
// output may be of a short type, and all between them is float32.
class CLIFFLESS_API Graph {
 public:
  using Value = int;  // The index of the node that makes it.
  static constexpr Value kAbsent = -1;

  struct Node {
    GraphOp op;
    std::vector<Value> operands;

    Value operand(std::size_t index) const {
      return index < operands.size() ? operands[index] : kAbsent;
    }
  };

  // Inputs and outputs are numbered in the order in which they are added.
  Value input() { return add(op::Input{}, {}); }
  Value constant(const ConstTensor& tensor, std::shared_ptr<const void> owner = nullptr) {
    return add(op::Constant{tensor, std::move(owner)}, {});
  }
  Value add(GraphOp op, std::vector<Value> operands);
  void output(Value value);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Value>& outputs() const { return outputs_; }

 private:
  std::vector<Node> nodes_;
  std::vector<Value> outputs_;
};

// Runs a graph. The first run folds its constants and packs its weights. Each new set of input
// shapes is planned by arithmetic alone, and the latest few plans are kept. Several threads may use
// a runner at once.
class CLIFFLESS_API GraphRunner {
 public:
  // Gives the memory for an output, at any strides. It must overlap no other tensor.
  using Allocate = std::function<Tensor(std::size_t output, const Dims& shape)>;

  explicit GraphRunner(Graph graph, const ConvOptions& options = {});

  // Throws Error for shapes that the graph cannot take. Each input keeps the number of axes that it
  // had in the first run. A null executor selects ThreadPool::shared().
  void run(std::span<const ConstTensor> inputs, const Allocate& allocate,
           Executor* executor = nullptr) const;

  // The steps of the latest plan, one on each line.
  std::string describe() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace cliffless
