#pragma once

#include <cstdint>
#include <vector>

#include "base/grid.h"
#include "cliffless/number.h"

namespace cliffless {

// A function of one value, a, or of two. A gradient takes the function's input as a, and the
// gradient of its output as b.
enum class MapFunction : std::uint8_t {
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kSqrt,
  kClamp,  // These take alpha and beta, as in Activation.
  kClampGrad,
  kLeakyRelu,
  kLeakyReluGrad,
  kElu,
  kHardSigmoid,
  kHardSwish,
  kHardSwishGrad,
  kSigmoid,
  kTanh,
  kErf,
  kSilu,
  kSiluGrad,
  kGelu,
  kGeluGrad,
  kGeluTanh,
  kGeluTanhGrad,
  kMish,
  kMishGrad,
  kPrelu,
  kPreluSlope,       // 1 where a > 0, and otherwise b.
  kPreluWeightGrad,  // 0 where a > 0, and otherwise a × b.
};

// Values are numbered: first the inputs, and then what each step makes.
struct MapStep {
  MapFunction function = MapFunction::kMultiply;
  int a = 0;
  int b = 0;  // The same as `a` for a function of one value.
  float alpha = 0;
  float beta = 0;
};

// Element-by-element arithmetic on tensors of one shape. A stride of zero broadcasts an input.
struct MapProblem {
  grid::Shape shape;
  int inputs = 1;
  std::vector<MapStep> steps;
  std::vector<int> results;                // Values that steps make, each at most once.
  NumberType type = NumberType::kFloat32;  // Of the inputs and the results.
};

}  // namespace cliffless
