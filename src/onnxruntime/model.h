#pragma once

// ONNX Runtime's graphs, read through its C interface.

#include <onnxruntime_c_api.h>

#include <optional>
#include <string>
#include <vector>

#include "cliffless/tensor.h"

namespace cliffless::ort {

// The oldest interface with plugin providers, so that one library serves every later release.
inline constexpr std::uint32_t kApiVersion = 23;

// Set once, when the library is registered.
inline const OrtApi* api = nullptr;

// Throws Error for a failure.
void check(OrtStatus* status);

using Integers = std::vector<Index>;

Integers shape_of(const OrtValue* tensor);

// An input or an output of a node.
class Edge {
 public:
  explicit Edge(const OrtValueInfo* info = nullptr) : info_(info) {}

  bool exists() const { return info_ != nullptr; }
  std::string name() const;
  ONNXTensorElementDataType type() const;  // Undefined unless it is a tensor.
  Integers shape() const;                  // With -1 for an unknown size. Empty if all is unknown.
  const OrtNode* producer() const;         // Null for an input of the graph.
  const OrtValue* constant() const;        // Null unless it is an initializer that cannot change.

  // The values of a constant of that type.
  std::optional<Integers> integers() const;
  std::optional<std::vector<float>> floats() const;

 private:
  const OrtTensorTypeAndShapeInfo* tensor_info() const;

  const OrtValueInfo* info_;
};

class Node {
 public:
  explicit Node(const OrtNode* node);

  const OrtNode* handle() const { return node_; }
  std::size_t id() const;
  int version() const;  // Of the operator set in which its operator last changed.

  Edge input(std::size_t index) const { return index < inputs.size() ? inputs[index] : Edge(); }
  Edge output(std::size_t index) const { return index < outputs.size() ? outputs[index] : Edge(); }
  std::vector<Edge> implicit_inputs() const;

  // Attributes.
  bool has(const char* name) const { return attribute(name) != nullptr; }
  Index integer(const char* name, Index usual) const;
  float real(const char* name, float usual) const;
  Integers integers(const char* name) const;
  std::string text(const char* name, const char* usual) const;

  std::string type;  // Such as "Conv". An operator of another domain has that before it.
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;

 private:
  const OrtOpAttr* attribute(const char* name) const;
  template <class T>
  std::vector<T> read(const char* name, OrtOpAttrType kind) const;

  const OrtNode* node_;
};

// Each after those that it depends on.
std::vector<Node> nodes_of(const OrtGraph* graph);

}  // namespace cliffless::ort
