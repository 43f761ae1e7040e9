#include "onnxruntime/model.h"

#include <algorithm>

namespace cliffless::ort {
namespace {

template <class Item, class Owner, class Count, class Fill>
std::vector<Item> list(const Owner* owner, Count count, Fill fill) {
  std::size_t size = 0;
  check(count(owner, &size));
  std::vector<Item> items(size);
  if (size > 0) check(fill(owner, items.data(), size));
  return items;
}

template <class Count, class Fill>
std::vector<Edge> edges(const OrtNode* node, Count count, Fill fill) {
  const auto infos = list<const OrtValueInfo*>(node, count, fill);
  return {infos.begin(), infos.end()};
}

Integers dimensions(const OrtTensorTypeAndShapeInfo* info) {
  return list<Index>(info, api->GetDimensionsCount, api->GetDimensions);
}

template <class T>
std::optional<std::vector<T>> values_of(const Edge& edge, ONNXTensorElementDataType type) {
  const OrtValue* const value = edge.exists() ? edge.constant() : nullptr;
  if (value == nullptr || edge.type() != type) return std::nullopt;
  Index count = 1;
  for (const Index size : shape_of(value)) count *= size;
  const void* data = nullptr;
  if (count > 0) check(api->GetTensorData(value, &data));
  return std::vector<T>(static_cast<const T*>(data), static_cast<const T*>(data) + count);
}

}  // namespace

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::string message = api->GetErrorMessage(status);
  api->ReleaseStatus(status);
  throw Error(message);
}

Integers shape_of(const OrtValue* tensor) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api->GetTensorTypeAndShape(tensor, &info));
  const Integers shape = dimensions(info);
  api->ReleaseTensorTypeAndShapeInfo(info);
  return shape;
}

std::string Edge::name() const {
  const char* name = nullptr;
  check(api->GetValueInfoName(info_, &name));
  return name;
}

const OrtTensorTypeAndShapeInfo* Edge::tensor_info() const {
  const OrtTypeInfo* type = nullptr;
  const OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api->GetValueInfoTypeInfo(info_, &type));
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  if (type != nullptr) check(api->GetOnnxTypeFromTypeInfo(type, &kind));
  if (kind == ONNX_TYPE_TENSOR) check(api->CastTypeInfoToTensorInfo(type, &info));
  return info;
}

ONNXTensorElementDataType Edge::type() const {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  if (const auto* const info = tensor_info()) check(api->GetTensorElementType(info, &type));
  return type;
}

Integers Edge::shape() const {
  const auto* const info = tensor_info();
  return info != nullptr ? dimensions(info) : Integers{};
}

const OrtNode* Edge::producer() const {
  const OrtNode* node = nullptr;
  check(api->ValueInfo_GetValueProducer(info_, &node, nullptr));
  return node;
}

const OrtValue* Edge::constant() const {
  bool is_constant = false;
  const OrtValue* value = nullptr;
  check(api->ValueInfo_IsConstantInitializer(info_, &is_constant));
  if (is_constant) check(api->ValueInfo_GetInitializerValue(info_, &value));
  return value;
}

std::optional<Integers> Edge::integers() const {
  return values_of<Index>(*this, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
}

std::optional<std::vector<float>> Edge::floats() const {
  return values_of<float>(*this, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
}

Node::Node(const OrtNode* node)
    : inputs(edges(node, api->Node_GetNumInputs, api->Node_GetInputs)),
      outputs(edges(node, api->Node_GetNumOutputs, api->Node_GetOutputs)),
      node_(node) {
  const char* domain = nullptr;
  const char* name = nullptr;
  check(api->Node_GetDomain(node, &domain));
  check(api->Node_GetOperatorType(node, &name));
  type = std::string(domain) + name;
}

std::size_t Node::id() const {
  std::size_t id = 0;
  check(api->Node_GetId(node_, &id));
  return id;
}

int Node::version() const {
  int version = 0;
  check(api->Node_GetSinceVersion(node_, &version));
  return version;
}

std::vector<Edge> Node::implicit_inputs() const {
  return edges(node_, api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs);
}

const OrtOpAttr* Node::attribute(const char* name) const {
  for (const OrtOpAttr* const each :
       list<const OrtOpAttr*>(node_, api->Node_GetNumAttributes, api->Node_GetAttributes)) {
    const char* own = nullptr;
    check(api->OpAttr_GetName(each, &own));
    if (std::string_view(own) == name) return each;
  }
  return nullptr;
}

template <class T>
std::vector<T> Node::read(const char* name, OrtOpAttrType kind) const {
  const OrtOpAttr* const found = attribute(name);
  if (found == nullptr) return {};
  std::size_t bytes = 0;
  api->ReleaseStatus(api->ReadOpAttr(found, kind, nullptr, 0, &bytes));  // Asks for the size.
  std::vector<T> values(bytes / sizeof(T));
  if (bytes > 0) check(api->ReadOpAttr(found, kind, values.data(), bytes, &bytes));
  return values;
}

Index Node::integer(const char* name, Index usual) const {
  return has(name) ? read<Index>(name, ORT_OP_ATTR_INT).at(0) : usual;
}

float Node::real(const char* name, float usual) const {
  return has(name) ? read<float>(name, ORT_OP_ATTR_FLOAT).at(0) : usual;
}

Integers Node::integers(const char* name) const { return read<Index>(name, ORT_OP_ATTR_INTS); }

std::string Node::text(const char* name, const char* usual) const {
  const std::vector<char> characters = read<char>(name, ORT_OP_ATTR_STRING);
  return has(name) ? std::string(characters.begin(), std::ranges::find(characters, '\0')) : usual;
}

// ONNX Runtime lists them in such an order.
std::vector<Node> nodes_of(const OrtGraph* graph) {
  const auto handles = list<const OrtNode*>(graph, api->Graph_GetNumNodes, api->Graph_GetNodes);
  return {handles.begin(), handles.end()};
}

}  // namespace cliffless::ort
