#pragma once

#include <cstdint>

#include "cliffless/tensor.h"

namespace cliffless::binding {

using Address = std::uintptr_t;

// A tensor but for its address.
struct Layout {
  Dims shape;
  Dims strides;
  NumberType type = NumberType::kFloat32;

  template <class T = float>
  TensorView<T> at(Address address) const {
    return {reinterpret_cast<T*>(address), shape, strides, type};  // NOLINT(*-no-int-to-ptr)
  }
};

}  // namespace cliffless::binding
