#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include "cliffless/number.h"
#include "cliffless/tensor.h"

namespace cliffless {

constexpr bool is_short(NumberType type) {
  return type == NumberType::kBfloat16 || type == NumberType::kFloat16;
}

constexpr Index bytes_of(NumberType type) {
  return is_short(type) ? 2 : type == NumberType::kFloat32 ? 4 : 8;
}

constexpr const char* name_of(NumberType type) {
  return std::array{"float32", "bfloat16", "float16", "float64"}.at(static_cast<std::size_t>(type));
}

// Inside the library, a tensor of any type is passed as floats, and only conversions and the
// float64 kernels read it. This steps such a pointer by elements of its real type.
template <class Float>
Float* stepped(Float* data, NumberType type, Index elements) {
  using Byte = std::conditional_t<std::is_const_v<Float>, const std::byte, std::byte>;
  return reinterpret_cast<Float*>(reinterpret_cast<Byte*>(data) + elements * bytes_of(type));
}

}  // namespace cliffless
