#pragma once

// What every operation does around a call.

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "base/number.h"
#include "base/text.h"
#include "cliffless/executor.h"
#include "cliffless/machine.h"

namespace cliffless {

// These throw an Error that starts with `operation`.
void check_machine(std::string_view operation, const Machine& machine);
void check_resources(std::string_view operation, const Resources& resources,
                     std::size_t workspace_bytes, Isa isa);

// Of an operation that computes in float32 alone.
inline void check_not_float64(std::string_view operation, NumberType type) {
  if (type == NumberType::kFloat64) fail(operation, ": float64 is not offered");
}

// Of a tensor that is being planned for.
void check_strides(std::string_view operation, std::string_view name, const Dims& shape,
                   const Dims& strides, bool is_written);

// Of a tensor that is passed to a plan.
template <class T>
void check_tensor(std::string_view operation, std::string_view name, const TensorView<T>& tensor,
                  const Dims& shape, const Dims& strides, NumberType type = NumberType::kFloat32) {
  if (tensor.type != type) {
    fail(operation, ": ", name, " is ", name_of(tensor.type), ", but the plan is for ",
         name_of(type));
  }
  if (tensor.shape != shape) {
    fail(operation, ": ", name, " is ", tensor.shape, ", but must be ", shape);
  }
  if (shape[0] == 0) return;
  if (tensor.data == nullptr) fail(operation, ": ", name, " has no data");
  bool matches = tensor.strides.size() == strides.size();
  for (std::size_t axis = 0; matches && axis < shape.size(); ++axis) {
    matches = shape[axis] == 1 || tensor.strides[axis] == strides[axis];
  }
  if (!matches) {
    fail(operation, ": ", name, " has strides ", tensor.strides, ", but the plan is for ", strides);
  }
}

// Times a call for CLIFFLESS_VERBOSE.
class CallLog {
 public:
  CallLog();

  bool is_on() const { return is_on_; }
  void write(const std::string& problem, std::string_view pass, const std::string& plan) const;

 private:
  bool is_on_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace cliffless
