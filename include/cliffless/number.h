#pragma once

#include <cstdint>

namespace cliffless {

// The two short types are computed in float32, and each result is rounded once.
enum class NumberType : std::uint8_t { kFloat32, kBfloat16, kFloat16, kFloat64 };

struct Bfloat16 {
  std::uint16_t bits;
};

struct Float16 {
  std::uint16_t bits;
};

}  // namespace cliffless
