#pragma once

#include "cliffless/tensor.h"

namespace cliffless {
enum class MapFunction : std::uint8_t;
}

namespace cliffless::kernels {

struct MapOperand {
  const float* data = nullptr;
  Index row_step = 0;
  Index column_step = 1;  // Or 0.
};

// out[r * out_step + j] = function(a[r][j], b[r][j]). `out` may be exactly where an operand is.
struct MapRows {
  MapFunction function{};
  MapOperand a;
  MapOperand b;
  float* out = nullptr;
  Index out_step = 0;
  Index rows = 0;
  Index columns = 0;
  float alpha = 0;
  float beta = 0;
};

}  // namespace cliffless::kernels
