#pragma once

#include <type_traits>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// Dense rows, evenly spaced or picked by a list.
template <class T>
struct Rows {
  T* data = nullptr;
  Index pitch = 0;
  const Index* index = nullptr;

  Index offset(Index row) const { return (index != nullptr ? index[row] : row) * pitch; }
  T* operator[](Index row) const { return data + offset(row); }

  // The same rows from `row` on, and from `column` on. Rows without data stay so.
  Rows from(Index row, Index column = 0) const {
    if (data == nullptr) return *this;
    if (index != nullptr) return {data + column, pitch, index + row};
    return {data + row * pitch + column, pitch};
  }

  operator Rows<const T>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<T>)
  {
    return {data, pitch, index};
  }
};

// to[r][j] = from[r][j] * factors[r][j]. Without data, `from` is zeros and `factors` are ones.
struct MoveRows {
  Rows<const float> from;
  Rows<const float> factors;
  Rows<float> to;
  Index rows = 0;
  Index columns = 0;
  bool accumulate = false;
};

}  // namespace cliffless::kernels
