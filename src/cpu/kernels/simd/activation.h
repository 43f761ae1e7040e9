#pragma once

// Sigmoid and tanh, within 3e-7 everywhere. They saturate exactly, and pass NaN on.

#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {

inline constexpr float kLog2E = 1.44269504f;
inline constexpr float kLn2High = 0x1.62p-1f;
inline constexpr float kLn2Low = 0.00174093056f;

// A power of two, as scale * (1 + excess).
struct Power {
  Vec scale;
  Vec excess;
};

// Adding this rounds to an integer, and leaves it in the low bits with a float's exponent bias.
inline constexpr float kRounder = 0x1.8p23f + 127;

HWY_INLINE Power power_from_parts(Vec rounded, Vec fraction) {
  // (2^f - 1) / f on [-1/2, 1/2], highest power first, within 1.2e-8.
  constexpr float kTerms[] = {0.000154531634f, 0.00133908633f, 0.00961808302f,
                              0.0555035695f,   0.240226507f,   0.693147182f};
  Vec sum = splat(kTerms[0]);
  CLIFFLESS_UNROLL for (int i = 1; i < 6; ++i) sum = mul_add(sum, fraction, splat(kTerms[i]));
  return {low_bits_as_exponent(rounded), mul(sum, fraction)};
}

// 2^(x * factor), for exponents within ±127.
HWY_INLINE Power power_of_two(Vec x, float factor) {
  const Vec rounded = mul_add(x, splat(factor), splat(kRounder));
  return power_from_parts(rounded, mul_add(x, splat(factor), sub(splat(kRounder), rounded)));
}

// e^x. Taking multiples of ln 2 off in two parts loses nothing, even without a fused multiply-add.
HWY_INLINE Power fine_exp(Vec x) {
  const Vec rounded = mul_add(x, splat(kLog2E), splat(kRounder));
  const Vec whole = sub(rounded, splat(kRounder));
  const Vec rest = neg_mul_add(whole, splat(kLn2Low), neg_mul_add(whole, splat(kLn2High), x));
  return power_from_parts(rounded, mul(rest, splat(kLog2E)));
}

HWY_INLINE Vec clamp(Vec x, float bound) {
  return at_most(at_least(x, splat(-bound)), splat(bound));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Power power = power_of_two(clamp(x, 88), -kLog2E);
  return div(splat(1), mul_add(power.scale, power.excess, add(power.scale, splat(1))));
}

// Through e^2x - 1, which keeps the relative error small near zero. Near -1 that would round
// three times as much as near 1, so the sign is put aside.
HWY_INLINE Vec tanh(Vec x) {
  const Power power = power_of_two(at_most(magnitude(x), splat(10)), 2 * kLog2E);
  const Vec less_one = mul_add(power.scale, power.excess, sub(power.scale, splat(1)));
  return with_sign(div(less_one, add(less_one, splat(2))), x);
}

// Within 1e-7 in relative terms: half the error of tanh(), for about twice the work.
HWY_INLINE Vec fine_tanh(Vec x) {
  constexpr float kSeriesEnd = 0.75f;
  // (tanh(x) / x - 1) / x² in powers of x², highest first.
  constexpr float kTerms[] = {0.00173747411f, -0.00765795913f, 0.0214523058f,
                              -0.0538927354f, 0.133326933f,    -0.333333164f};
  const Vec size = magnitude(x);
  const Vec square = mul(x, x);
  Vec sum = splat(kTerms[0]);
  CLIFFLESS_UNROLL for (int i = 1; i < 6; ++i) sum = mul_add(sum, square, splat(kTerms[i]));
  const Vec near = mul_add(mul(sum, square), size, size);
  const Power power = fine_exp(at_most(add(size, size), splat(20)));
  const Vec plus_one = mul_add(power.scale, power.excess, add(power.scale, splat(1)));
  const Vec far = sub(splat(1), div(splat(2), plus_one));
  return with_sign(where_less(size, splat(kSeriesEnd), near, far), x);
}

// The slopes of the two, from their values.
HWY_INLINE Vec sigmoid_slope(Vec y) { return mul(y, sub(splat(1), y)); }
HWY_INLINE Vec tanh_slope(Vec y) { return neg_mul_add(y, y, splat(1)); }

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
