#include "onnxruntime/builder.h"

#include <algorithm>
#include <utility>

#include "graph/memory.h"
#include "graph/place.h"
#include "graph/shapes.h"

namespace cliffless::ort {

void require(bool holds) {
  if (!holds) throw Error("the graph engine lacks this form of an operator");
}

Dims to_dims(const Integers& values) {
  Dims dims;
  for (const Index value : values) dims.push_back(value);
  return dims;
}

Builder::Value Builder::take(const Edge& edge) {
  if (!edge.exists()) return Graph::kAbsent;
  if (const auto known = values_.find(edge.name()); known != values_.end()) return known->second;
  require(edge.type() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  const OrtValue* const constant = edge.constant();
  if (constant == nullptr) {
    require(to_dims(edge.shape()).size() > 0);  // A scalar looks just like an unknown shape.
    inputs.push_back(edge);
    return values_[edge.name()] = graph.input();
  }
  const Dims shape = to_dims(shape_of(constant));
  const Index count = graph::elements_of(shape);
  const void* data = nullptr;
  if (count > 0) check(api->GetTensorData(constant, &data));
  ConstTensor tensor{static_cast<const float*>(data), shape,
                     graph::dense_strides(shape, graph::row_major(shape.size()))};
  std::shared_ptr<float> copy;
  if (copies_constants_) {
    copy = graph::allocate_floats(count);
    std::copy_n(std::exchange(tensor.data, copy.get()), count, copy.get());
  }
  return values_[edge.name()] = graph.constant(tensor, copy);
}

Builder::Value Builder::add(GraphOp op, std::vector<Value> operands) {
  return graph.add(std::move(op), std::move(operands));
}

void Builder::name(const Edge& edge, Value value) {
  if (edge.exists()) values_[edge.name()] = value;
}

}  // namespace cliffless::ort
