#pragma once

#include <map>
#include <string>
#include <vector>

#include "cliffless/graph.h"
#include "onnxruntime/model.h"

namespace cliffless::ort {

// Makes a Graph of ONNX nodes.
class Builder {
 public:
  using Value = Graph::Value;

  // Without copies, the graph must not outlive ONNX Runtime's.
  explicit Builder(bool copies_constants) : copies_constants_(copies_constants) {}

  // A float32 tensor, which becomes a constant or an input unless a node has made it.
  Value take(const Edge& edge);
  Value add(GraphOp op, std::vector<Value> operands);
  void name(const Edge& edge, Value value);

  Graph graph;
  std::vector<Edge> inputs;

 private:
  bool copies_constants_;
  std::map<std::string, Value> values_;
};

// Throws Error for a node that we leave to ONNX Runtime.
void translate(const Node& node, Builder& builder);

Dims to_dims(const Integers& values);

// Throws Error unless `holds`.
void require(bool holds);

}  // namespace cliffless::ort
