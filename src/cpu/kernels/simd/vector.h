#pragma once

// The vector that the arithmetic kernels are written in, and the few operations on it. The tests
// name another header in CLIFFLESS_VECTOR_HEADER to run a wider vector than the machine has.

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/arithmetic.h"
#include "cpu/kernels/kernels.h"

// Register tiles are arrays that only stay in registers once their loops are unrolled.
#define CLIFFLESS_UNROLL _Pragma("GCC unroll 36")

namespace cliffless::kernels {

// Steps a pointer in a way that the compiler cannot turn into a table of offsets on the stack.
template <class T>
HWY_INLINE void advance(T*& pointer, Index step) {
  pointer += step;
  asm("" : "+r"(pointer));
}

}  // namespace cliffless::kernels

#ifdef CLIFFLESS_VECTOR_HEADER
#include CLIFFLESS_VECTOR_HEADER
#else

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vec = hn::Vec<Tag>;

inline constexpr Index kLanes = hn::MaxLanes(Tag());
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;

HWY_INLINE Vec zero() { return hn::Zero(Tag()); }
HWY_INLINE Vec splat(float value) { return hn::Set(Tag(), value); }
HWY_INLINE Vec load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(Vec value, float* to) { hn::StoreU(value, Tag(), to); }
HWY_INLINE void stream(Vec value, float* aligned) { hn::Stream(value, Tag(), aligned); }
HWY_INLINE Vec add(Vec a, Vec b) { return hn::Add(a, b); }
HWY_INLINE Vec sub(Vec a, Vec b) { return hn::Sub(a, b); }
HWY_INLINE Vec mul(Vec a, Vec b) { return hn::Mul(a, b); }
HWY_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return hn::MulAdd(a, b, c); }
HWY_INLINE Vec neg_mul_add(Vec a, Vec b, Vec c) { return hn::NegMulAdd(a, b, c); }
HWY_INLINE Vec div(Vec a, Vec b) { return hn::Div(a, b); }
HWY_INLINE Vec root(Vec value) { return hn::Sqrt(value); }
HWY_INLINE Vec magnitude(Vec value) { return hn::Abs(value); }
HWY_INLINE Vec with_sign(Vec positive, Vec sign) { return hn::CopySignToAbs(positive, sign); }
HWY_INLINE float first_lane(Vec value) { return hn::GetLane(value); }
HWY_INLINE Vec splat_sum(Vec value) { return hn::SumOfLanes(Tag(), value); }
HWY_INLINE float sum_lanes(Vec value) { return first_lane(splat_sum(value)); }

// These three may or may not heed a NaN.
HWY_INLINE float largest_lane(Vec value) { return hn::GetLane(hn::MaxOfLanes(Tag(), value)); }
HWY_INLINE bool any_greater(Vec a, Vec b) { return !hn::AllFalse(Tag(), hn::Gt(a, b)); }
HWY_INLINE Vec larger_magnitude(Vec positive, Vec value) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kLargerMagnitudeWithoutSign = 0b1011;
  return Vec{_mm512_range_ps(positive.raw, value.raw, kLargerMagnitudeWithoutSign)};
#else
  return hn::Max(positive, hn::Abs(value));
#endif
}

// Lane i becomes lane sources[i].
HWY_INLINE Vec permute(Vec value, const std::int32_t* sources) {
  return hn::TableLookupLanes(value, hn::SetTableIndices(Tag(), sources));
}

// Each lane moves down by one within its two, or four.
HWY_INLINE Vec rotate_twos(Vec value) { return hn::Shuffle2301(value); }
HWY_INLINE Vec rotate_fours(Vec value) { return hn::Shuffle0321(value); }

// Every other lane of a pair of vectors, and the way back.
HWY_INLINE Vec evens(Vec low, Vec high) { return hn::ConcatEven(Tag(), high, low); }
HWY_INLINE Vec odds(Vec low, Vec high) { return hn::ConcatOdd(Tag(), high, low); }
HWY_INLINE void store_zipped(Vec even, Vec odd, float* to) {
  hn::StoreInterleaved2(even, odd, Tag(), to);
}

// Both pass a NaN `value` on, as x86 does with its second operand.
#if HWY_ARCH_X86
HWY_INLINE Vec at_least(Vec value, Vec bound) { return hn::Max(bound, value); }
HWY_INLINE Vec at_most(Vec value, Vec bound) { return hn::Min(bound, value); }
#else
HWY_INLINE Vec at_least(Vec value, Vec bound) {
  return hn::IfThenElse(hn::Lt(value, bound), bound, value);
}
HWY_INLINE Vec at_most(Vec value, Vec bound) {
  return hn::IfThenElse(hn::Lt(bound, value), bound, value);
}
#endif

HWY_INLINE Vec zero_where_zero(Vec test, Vec value) {
  return hn::IfThenZeroElse(hn::Eq(test, zero()), value);
}

HWY_INLINE Vec where_less(Vec a, Vec b, Vec then, Vec otherwise) {
  return hn::IfThenElse(hn::Lt(a, b), then, otherwise);
}

HWY_INLINE Vec low_bits_as_exponent(Vec value) {
  return hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), value)));
}

// The first `count` lanes, with zeros after them. No memory beyond them is touched.
HWY_INLINE Vec load_first(const float* from, Index count) {
#if HWY_MEM_OPS_MIGHT_FAULT && HWY_TARGET != HWY_AVX2
  float lanes[kLanes] = {};
  CLIFFLESS_UNROLL for (Index i = 0; i < kLanes; ++i) lanes[i] = i < count ? from[i] : 0;
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Tag(), static_cast<std::size_t>(count)), Tag(), from);
#endif
}

// Halving beats AVX2's masked store, which is microcoded on AMD.
template <class D>
HWY_INLINE void store_by_halves(D tag, hn::Vec<D> value, float* to, Index count) {
  constexpr Index kWidth = hn::MaxLanes(D());
  if (count == kWidth) return hn::StoreU(value, tag, to);
  if constexpr (kWidth > 1) {
    const hn::Half<D> half;
    if (count <= kWidth / 2) return store_by_halves(half, hn::LowerHalf(half, value), to, count);
    hn::StoreU(hn::LowerHalf(half, value), half, to);
    store_by_halves(half, hn::UpperHalf(half, value), to + kWidth / 2, count - kWidth / 2);
  }
}

HWY_INLINE void store_first(Vec value, float* to, Index count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(Tag(), static_cast<std::size_t>(count)), Tag(), to);
#else
  store_by_halves(Tag(), value, to, count);
#endif
}

// Stops the compiler from loading `value` again for each of its uses.
HWY_INLINE Vec in_register(Vec value) {
#if HWY_ARCH_X86
  asm("" : "+v"(value.raw));
#endif
  return value;
}

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();

#endif
