#pragma once

#include "cliffless/graph.h"
#include "onnxruntime/model.h"

namespace cliffless::ort {

// A claimed set of nodes, which ONNX Runtime runs as one.
class Part {
 public:
  Part(const OrtGraph* graph, const Node& fused, int threads);

  // Several threads may call this at once.
  void compute(OrtKernelContext* context) const;

 private:
  Graph build(const OrtGraph* graph, const Node& fused);

  std::vector<std::size_t> input_places_;  // Of the graph's inputs, among the fused node's.
  GraphRunner runner_;
  int threads_;
};

}  // namespace cliffless::ort
