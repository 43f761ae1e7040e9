#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "cliffless/error.h"
#include "cliffless/number.h"

namespace cliffless {

using Index = std::int64_t;

// A shape or its strides, held without allocation.
class Dims {
 public:
  static constexpr std::size_t kMaxRank = 5;

  Dims() = default;
  Dims(std::initializer_list<Index> values) {
    for (const Index value : values) push_back(value);
  }

  void push_back(Index value) {
    if (size_ == kMaxRank) throw Error("a tensor has at most 5 axes");
    values_[size_++] = value;
  }

  std::size_t size() const { return size_; }
  Index operator[](std::size_t axis) const { return values_[axis]; }
  Index& operator[](std::size_t axis) { return values_[axis]; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return values_.data() + size_; }
  bool operator==(const Dims& other) const = default;

 private:
  std::array<Index, kMaxRank> values_{};
  std::size_t size_ = 0;
};

// Memory that the caller owns. Axes are in PyTorch's order. Strides count elements; they may be
// negative, and zero in a tensor that is only read.
template <class T>
struct TensorView {
  T* data = nullptr;
  Dims shape;
  Dims strides;
  NumberType type = NumberType::kFloat32;  // What floats stand for; see tagged().

  operator TensorView<const T>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<T>)
  {
    return {data, shape, strides, type};
  }
};

using Tensor = TensorView<float>;
using ConstTensor = TensorView<const float>;

// A tensor of Bfloat16, Float16 or double, in the form that plans take.
template <class T>
auto tagged(const TensorView<T>& tensor) {
  using Number = std::remove_const_t<T>;
  using Float = std::conditional_t<std::is_const_v<T>, const float, float>;
  constexpr bool kIsBrain = std::is_same_v<Number, Bfloat16>;
  constexpr bool kIsHalf = std::is_same_v<Number, Float16>;
  static_assert(kIsBrain || kIsHalf || std::is_same_v<Number, double>);
  return TensorView<Float>{reinterpret_cast<Float*>(tensor.data), tensor.shape, tensor.strides,
                           kIsBrain  ? NumberType::kBfloat16
                           : kIsHalf ? NumberType::kFloat16
                                     : NumberType::kFloat64};
}

}  // namespace cliffless
