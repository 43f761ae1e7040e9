#pragma once

// Stands in for src/cpu/kernels/simd/vector.h with AVX-512's 16 lanes and 32 registers, so that the
// plans and tile shapes of such a machine are tested on one that lacks it.

#include <cstdint>
#include <cstring>

// Nothing here stays in registers anyway, and unrolling only slows the build.
#undef CLIFFLESS_UNROLL
#define CLIFFLESS_UNROLL

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {

inline constexpr Index kLanes = 16;
inline constexpr int kRegisters = 32;

namespace hn = hwy::HWY_NAMESPACE;
using Half = hn::FixedTag<float, kLanes / 2>;

struct Vec {
  hn::Vec<Half> low;
  hn::Vec<Half> high;
};

HWY_INLINE Vec splat(float value) { return {hn::Set(Half(), value), hn::Set(Half(), value)}; }
HWY_INLINE Vec zero() { return splat(0); }
HWY_INLINE Vec load(const float* from) {
  return {hn::LoadU(Half(), from), hn::LoadU(Half(), from + kLanes / 2)};
}
HWY_INLINE void store(Vec value, float* to) {
  hn::StoreU(value.low, Half(), to);
  hn::StoreU(value.high, Half(), to + kLanes / 2);
}
HWY_INLINE Vec load_first(const float* from, Index count) {
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, static_cast<std::size_t>(count) * sizeof(float));
  return load(lanes);
}
HWY_INLINE void store_first(Vec value, float* to, Index count) {
  float lanes[kLanes];
  store(value, lanes);
  std::memcpy(to, lanes, static_cast<std::size_t>(count) * sizeof(float));
}
HWY_INLINE void stream(Vec value, float* aligned) {
  if (reinterpret_cast<std::uintptr_t>(aligned) % sizeof value != 0) __builtin_trap();
  store(value, aligned);
}
HWY_INLINE Vec add(Vec a, Vec b) { return {a.low + b.low, a.high + b.high}; }
HWY_INLINE Vec sub(Vec a, Vec b) { return {a.low - b.low, a.high - b.high}; }
HWY_INLINE Vec mul(Vec a, Vec b) { return {a.low * b.low, a.high * b.high}; }
HWY_INLINE Vec mul_add(Vec a, Vec b, Vec c) {
  return {hn::MulAdd(a.low, b.low, c.low), hn::MulAdd(a.high, b.high, c.high)};
}
HWY_INLINE Vec neg_mul_add(Vec a, Vec b, Vec c) { return mul_add(sub(zero(), a), b, c); }
HWY_INLINE Vec div(Vec a, Vec b) { return {a.low / b.low, a.high / b.high}; }
HWY_INLINE Vec root(Vec value) { return {hn::Sqrt(value.low), hn::Sqrt(value.high)}; }
HWY_INLINE Vec magnitude(Vec value) { return {hn::Abs(value.low), hn::Abs(value.high)}; }
HWY_INLINE Vec with_sign(Vec positive, Vec sign) {
  return {hn::CopySignToAbs(positive.low, sign.low), hn::CopySignToAbs(positive.high, sign.high)};
}
HWY_INLINE Vec permute(Vec value, const std::int32_t* sources) {
  float from[kLanes];
  float to[kLanes];
  store(value, from);
  for (Index i = 0; i < kLanes; ++i) to[i] = from[sources[i]];
  return load(to);
}
HWY_INLINE Vec rotate_twos(Vec value) {
  return {hn::Shuffle2301(value.low), hn::Shuffle2301(value.high)};
}
HWY_INLINE Vec rotate_fours(Vec value) {
  return {hn::Shuffle0321(value.low), hn::Shuffle0321(value.high)};
}
HWY_INLINE Vec evens(Vec low, Vec high) {
  return {hn::ConcatEven(Half(), low.high, low.low), hn::ConcatEven(Half(), high.high, high.low)};
}
HWY_INLINE Vec odds(Vec low, Vec high) {
  return {hn::ConcatOdd(Half(), low.high, low.low), hn::ConcatOdd(Half(), high.high, high.low)};
}
HWY_INLINE void store_zipped(Vec even, Vec odd, float* to) {
  hn::StoreInterleaved2(even.low, odd.low, Half(), to);
  hn::StoreInterleaved2(even.high, odd.high, Half(), to + kLanes);
}
HWY_INLINE Vec at_least(Vec value, Vec bound) {
  return {hn::Max(bound.low, value.low), hn::Max(bound.high, value.high)};
}
HWY_INLINE Vec at_most(Vec value, Vec bound) {
  return {hn::Min(bound.low, value.low), hn::Min(bound.high, value.high)};
}
HWY_INLINE Vec zero_where_zero(Vec test, Vec value) {
  return {hn::IfThenZeroElse(test.low == zero().low, value.low),
          hn::IfThenZeroElse(test.high == zero().high, value.high)};
}
HWY_INLINE Vec where_less(Vec a, Vec b, Vec then, Vec otherwise) {
  return {hn::IfThenElse(a.low < b.low, then.low, otherwise.low),
          hn::IfThenElse(a.high < b.high, then.high, otherwise.high)};
}
HWY_INLINE Vec low_bits_as_exponent(Vec value) {
  const hn::RebindToUnsigned<Half> bits;
  return {hn::BitCast(Half(), hn::ShiftLeft<23>(hn::BitCast(bits, value.low))),
          hn::BitCast(Half(), hn::ShiftLeft<23>(hn::BitCast(bits, value.high)))};
}
HWY_INLINE float largest_lane(Vec value) {
  return hn::GetLane(hn::MaxOfLanes(Half(), hn::Max(value.low, value.high)));
}
HWY_INLINE bool any_greater(Vec a, Vec b) {
  return !hn::AllFalse(Half(), hn::Or(a.low > b.low, a.high > b.high));
}
HWY_INLINE Vec larger_magnitude(Vec positive, Vec value) {
  return at_least(positive, magnitude(value));
}
HWY_INLINE Vec in_register(Vec value) { return value; }
HWY_INLINE float sum_lanes(Vec value) {
  return hn::GetLane(hn::SumOfLanes(Half(), value.low + value.high));
}
HWY_INLINE Vec splat_sum(Vec value) { return splat(sum_lanes(value)); }
HWY_INLINE float first_lane(Vec value) { return hn::GetLane(value.low); }

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
