#pragma once

// The activations between layers, and their slopes. Each is within 1e-6 of the true value, or of
// the true ratio to its argument, and passes NaN on.

#include "cpu/kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {

// 2^x for x ≤ 127. It is exactly 0 from -127 down.
HWY_INLINE Vec exp2(Vec x) {
  const Power power = power_of_two(at_least(x, splat(-127)), 1);
  return mul_add(power.scale, power.excess, power.scale);
}

HWY_INLINE Vec between(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }
HWY_INLINE Vec leaky(Vec x, Vec slope) { return where_less(zero(), x, x, mul(x, slope)); }

HWY_INLINE Vec elu(Vec x, Vec scale) {
  const Power power = power_of_two(between(x, splat(-87), zero()), kLog2E);
  const Vec less_one = mul_add(power.scale, power.excess, sub(power.scale, splat(1)));
  return where_less(zero(), x, x, mul(less_one, scale));
}

HWY_INLINE Vec hard_swish(Vec x) {
  return mul(mul(x, splat(1.0f / 6)), between(add(x, splat(3)), zero(), splat(6)));
}

HWY_INLINE Vec hard_swish_slope(Vec x) {
  const Vec rising = where_less(x, splat(3), mul_add(x, splat(1.0f / 3), splat(0.5f)), splat(1));
  return where_less(splat(-3), x, rising, zero());
}

HWY_INLINE Vec silu(Vec x) { return mul(x, sigmoid(x)); }

HWY_INLINE Vec silu_slope(Vec x) {
  const Vec gate = sigmoid(x);
  return mul(gate, mul_add(x, sub(splat(1), gate), splat(1)));
}

// The standard normal distribution function.
HWY_INLINE Vec normal_share(Vec x) {
  // The binary logarithm of its tail, fitted up to 6.5, highest power first. It falls ever after.
  constexpr float kTerms[] = {-1.01061539e-06f, 1.73877562e-05f, -8.23718008e-05f,
                              -0.000382561604f, 0.00737242662f,  -0.0526974959f,
                              -0.459147855f,    -1.15111117f,    -1};
  const Vec size = magnitude(x);
  Vec sum = splat(kTerms[0]);
  CLIFFLESS_UNROLL for (int i = 1; i < 9; ++i) sum = mul_add(sum, size, splat(kTerms[i]));
  const Vec tail = exp2(sum);
  return where_less(x, zero(), tail, sub(splat(1), tail));
}

// Near zero its series keeps the relative error small.
HWY_INLINE Vec erf(Vec x) {
  constexpr float kTerms[] = {0.00522397763f, -0.0268661706f, 0.112837917f, -0.376126389f,
                              1.12837917f};
  const Vec square = mul(x, x);
  Vec sum = splat(kTerms[0]);
  CLIFFLESS_UNROLL for (int i = 1; i < 5; ++i) sum = mul_add(sum, square, splat(kTerms[i]));
  const Vec far = mul_add(normal_share(mul(x, splat(1.41421356f))), splat(2), splat(-1));
  return where_less(square, splat(0.15f), mul(sum, x), far);
}

HWY_INLINE Vec gelu(Vec x) { return mul(x, normal_share(x)); }

HWY_INLINE Vec gelu_slope(Vec x) {
  constexpr float kLog2Peak = -1.32574806f;  // Of the normal density.
  const Vec density = exp2(mul_add(mul(x, x), splat(-kLog2E / 2), splat(kLog2Peak)));
  return mul_add(x, density, normal_share(x));
}

// GELU's approximation by tanh is x × sigmoid(x × (kGeluLinear + kGeluCubic × x²)).
inline constexpr float kGeluLinear = 1.59576912f;
inline constexpr float kGeluCubic = 0.0713548163f;

HWY_INLINE Vec gelu_tanh_gate(Vec x) {
  return sigmoid(mul(x, mul_add(mul(x, x), splat(kGeluCubic), splat(kGeluLinear))));
}

HWY_INLINE Vec gelu_tanh(Vec x) { return mul(x, gelu_tanh_gate(x)); }

HWY_INLINE Vec gelu_tanh_slope(Vec x) {
  const Vec gate = gelu_tanh_gate(x);
  const Vec inner_slope = mul_add(mul(x, x), splat(3 * kGeluCubic), splat(kGeluLinear));
  return mul_add(mul(x, sigmoid_slope(gate)), inner_slope, gate);
}

// tanh(softplus(x)) is n / (n + 2), with n = e^x × (e^x + 2).
HWY_INLINE Vec mish_power(Vec x) { return exp2(mul(at_most(x, splat(20)), splat(kLog2E))); }

HWY_INLINE Vec mish_gate(Vec power) {
  const Vec n = mul(power, add(power, splat(2)));
  return div(n, add(n, splat(2)));
}

HWY_INLINE Vec mish(Vec x) { return mul(x, mish_gate(mish_power(x))); }

HWY_INLINE Vec mish_slope(Vec x) {
  const Vec power = mish_power(x);
  const Vec gate = mish_gate(power);
  return mul_add(mul(x, div(power, add(power, splat(1)))), tanh_slope(gate), gate);
}

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
