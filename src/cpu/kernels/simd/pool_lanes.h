#pragma once

// What the pooling kernels share. They need masks, gathers and integer lanes, so they use Highway
// directly.

#include <hwy/highway.h>

#include <limits>

#include "cpu/kernels/pool.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET::pool {

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::ScalableTag<std::int32_t>;
using ShortTag = hn::Rebind<std::uint16_t, IntTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Mask = hn::Mask<FloatTag>;

inline constexpr Index kWidth = hn::MaxLanes(FloatTag());
inline constexpr float kLowest = -std::numeric_limits<float>::infinity();
// A long sum is added up in parts of this many terms, which keeps its error small.
inline constexpr Index kPartialSumTerms = 256;

void max_by_planes(const PoolTile& tile);
void average_by_planes(const PoolTile& tile);
void max_grad_by_planes(const PoolTile& tile);
void average_grad_by_planes(const PoolTile& tile);
void max_by_columns(const PoolTile& tile);
void average_by_columns(const PoolTile& tile);
void average_grad_by_columns(const PoolTile& tile);

HWY_INLINE Floats floats(float value) { return hn::Set(FloatTag(), value); }
HWY_INLINE Ints low_half(Index value) {
  return hn::Set(IntTag(), static_cast<std::int32_t>(value));
}

HWY_INLINE Mask beats(Floats value, Floats best) {
  return hn::Or(hn::Gt(value, best), hn::IsNaN(value));
}

HWY_INLINE Ints choose(Mask mask, Ints yes, Ints no) {
  const FloatTag tag;
  return hn::BitCast(IntTag(), hn::IfThenElse(mask, hn::BitCast(tag, yes), hn::BitCast(tag, no)));
}

// Stores the first `count` lanes, `step` apart.
HWY_INLINE void store_lanes(Floats value, float* to, Index step, Index count) {
  if (HWY_LIKELY(step == 1 && count == kWidth)) return hn::StoreU(value, FloatTag(), to);
  HWY_ALIGN float lanes[kWidth];
  hn::Store(value, FloatTag(), lanes);
  for (Index i = 0; i < count; ++i) to[i * step] = lanes[i];
}

// Likewise for the low halves of positions, all of which lie less than 2³¹ beyond `least`.
HWY_INLINE void store_winners(Ints positions, Index least, const Winners& winners, Index offset,
                              Index step, Index count) {
  if (HWY_LIKELY(winners.low != nullptr && step == 1 && count == kWidth)) {
    const auto low = hn::DemoteTo(ShortTag(), hn::And(positions, low_half(0xffff)));
    return hn::StoreU(low, ShortTag(), winners.low + offset);
  }
  if (step == 1 && count == kWidth) {
    const hn::Repartition<Index, IntTag> wide;
    const hn::Half<IntTag> half;
    const Ints beyond = hn::Sub(positions, low_half(least));
    const auto lower = hn::PromoteTo(wide, hn::LowerHalf(half, beyond));
    const auto upper = hn::PromoteTo(wide, hn::UpperHalf(half, beyond));
    hn::StoreU(hn::Add(lower, hn::Set(wide, least)), wide, winners.full + offset);
    hn::StoreU(hn::Add(upper, hn::Set(wide, least)), wide, winners.full + offset + kWidth / 2);
    return;
  }
  HWY_ALIGN std::int32_t lanes[kWidth];
  hn::Store(positions, IntTag(), lanes);
  if (winners.low != nullptr) {
    std::uint16_t* const to = winners.low + offset;
    for (Index i = 0; i < count; ++i) to[i * step] = static_cast<std::uint16_t>(lanes[i]);
  } else {
    Index* const to = winners.full + offset;
    for (Index i = 0; i < count; ++i) {
      to[i * step] = least + static_cast<std::uint32_t>(lanes[i] - least);
    }
  }
}

}  // namespace cliffless::kernels::CLIFFLESS_TARGET::pool
HWY_AFTER_NAMESPACE();
