// Pooling with a result column in each lane: channels-first tensors. Loads may run past the end of
// a row, where a mask ignores them. Near the ends of the tensor, clamped gathers take their place.

#include "cpu/kernels/simd/pool_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET::pool {
namespace {

// The windows of one strip. A `shift` is a tap's distance from the origins.
template <Spacing kSpacing>
struct Windows {
  HWY_INLINE Windows(const PoolTile& tile, Index column)
      : first(tile.columns.origin[column]),
        origins(hn::LoadU(IntTag(), tile.columns.origin + column)),
        begins(hn::LoadU(IntTag(), tile.columns.begin + column)),
        ends(hn::LoadU(IntTag(), tile.columns.end + column)),
        last(low_half(tile.columns.sources - 1)) {}

  HWY_INLINE Ints columns(Index shift) const { return hn::Add(origins, low_half(shift)); }

  HWY_INLINE Mask are_inside(Index shift) const {
    const Ints at = columns(shift);
    return hn::RebindMask(FloatTag(), hn::AndNot(hn::Lt(at, begins), hn::Lt(at, ends)));
  }

  HWY_INLINE Floats load(const float* row, Index step, Index shift) const {
    const FloatTag tag;
    if constexpr (kSpacing == Spacing::kAny) {
      const Ints at = hn::Min(hn::Max(columns(shift), low_half(0)), last);
      return hn::GatherIndex(tag, row, hn::Mul(at, low_half(step)));
    }
    const float* const from = row + first + shift;
    const Floats lower = hn::LoadU(tag, from);
    if constexpr (kSpacing == Spacing::kAlternate) {
      return hn::ConcatEven(tag, hn::LoadU(tag, from + kWidth), lower);
    } else if constexpr (kSpacing == Spacing::kNear) {
      const Ints distances = hn::Sub(origins, low_half(first));
      return hn::TableLookupLanes(lower, hn::IndicesFromVec(tag, distances));
    }
    return lower;
  }

  Index first;
  Ints origins;
  Ints begins;
  Ints ends;
  Ints last;
};

// One strip of one row of one plane.
struct Place {
  const float* source;
  float* result;
  Index winner_offset;
  const ResultRow& row;
  Index column;
  Index lanes;
};

template <bool kIndexed>
struct Max {
  template <Spacing kSpacing, bool kIsRagged>
  static HWY_INLINE void run(const PoolTile& tile, const Place& at, Index taps) {
    const Windows<kSpacing> windows(tile, at.column);
    const Index least = at.row.sources[0].index;
    const Index dilation = tile.columns.dilation;
    Floats best = floats(kLowest);
    // Counted from the origins until the end.
    Ints winner = hn::Add(hn::Sub(windows.begins, windows.origins), low_half(least));
    for (const SourceRow& row : at.row.sources) {
      for (Index shift = 0; shift < taps * dilation; shift += dilation) {
        const Floats value = windows.load(at.source + row.offset, tile.source_steps.column, shift);
        Mask wins = beats(value, best);
        if constexpr (kIsRagged) wins = hn::And(wins, windows.are_inside(shift));
        best = hn::IfThenElse(wins, value, best);
        if constexpr (kIndexed) winner = choose(wins, low_half(row.index + shift), winner);
      }
    }
    const Index step = tile.result_steps.column;
    store_lanes(best, at.result + at.column * step, step, at.lanes);
    if constexpr (kIndexed) {
      const Index winner_step = tile.winner_steps.column;
      store_winners(hn::Add(winner, windows.origins), least, tile.winners,
                    at.winner_offset + at.column * winner_step, winner_step, at.lanes);
    }
  }
};

template <bool kIsGradient>
struct Average {
  template <Spacing kSpacing, bool kIsRagged>
  static HWY_INLINE void run(const PoolTile& tile, const Place& at, Index taps) {
    const Windows<kSpacing> windows(tile, at.column);
    Floats total = floats(0);
    for (Index shift = 0; shift < taps; ++shift) {
      Floats part = floats(0);
      for (const SourceRow& row : at.row.sources) {
        const Floats value = windows.load(at.source + row.offset, tile.source_steps.column, shift);
        part = kIsGradient ? hn::MulAdd(value, floats(row.weight), part) : hn::Add(value, part);
      }
      if constexpr (kIsGradient) part = hn::Mul(part, windows.load(tile.columns.weight, 1, shift));
      if constexpr (kIsRagged) part = hn::IfThenElseZero(windows.are_inside(shift), part);
      total = hn::Add(total, part);
    }
    if constexpr (!kIsGradient) {
      const Floats divisors = hn::LoadU(FloatTag(), tile.columns.divisor + at.column);
      total = hn::Div(total, hn::Mul(divisors, floats(at.row.divisor)));
    }
    const Index step = tile.result_steps.column;
    store_lanes(total, at.result + at.column * step, step, at.lanes);
  }
};

template <class Pass>
HWY_INLINE void run_strip(const PoolTile& tile, const Place& at, Strip strip, bool may_overrun) {
  const Spacing spacing = may_overrun ? strip.spacing : Spacing::kAny;
  if (spacing == Spacing::kAlternate) {
    if (strip.is_ragged) return Pass::template run<Spacing::kAlternate, true>(tile, at, strip.taps);
    Pass::template run<Spacing::kAlternate, false>(tile, at, strip.taps);
  } else if (spacing == Spacing::kAdjacent) {
    if (strip.is_ragged) return Pass::template run<Spacing::kAdjacent, true>(tile, at, strip.taps);
    Pass::template run<Spacing::kAdjacent, false>(tile, at, strip.taps);
  } else if (spacing == Spacing::kNear) {
    Pass::template run<Spacing::kNear, true>(tile, at, strip.taps);
  } else {
    Pass::template run<Spacing::kAny, true>(tile, at, strip.taps);
  }
}

template <class Pass>
HWY_NOINLINE void sweep(const PoolTile& shared) {
  const PoolTile tile = shared;  // A copy, which the compiler knows that no store changes.
  for (Index plane = 0; plane < tile.planes; ++plane) {
    const Index offset = plane * tile.source_steps.plane;
    for (const ResultRow row : tile.rows) {
      const bool may_overrun =
          offset + row.reach.begin + tile.strip_reach.begin >= tile.readable.begin &&
          offset + row.reach.end + tile.strip_reach.end <= tile.readable.end;
      Place at{tile.source + offset,
               tile.result + plane * tile.result_steps.plane + row.offset,
               plane * tile.winner_steps.plane + row.winner_offset,
               row,
               0,
               0};
      for (const Strip* strip = tile.strips; at.column < tile.columns.count; at.column += kWidth) {
        at.lanes = std::min(kWidth, tile.columns.count - at.column);
        run_strip<Pass>(tile, at, *strip++, may_overrun);
      }
    }
  }
}

}  // namespace

void max_by_columns(const PoolTile& tile) {
  tile.winners.exist() ? sweep<Max<true>>(tile) : sweep<Max<false>>(tile);
}

void average_by_columns(const PoolTile& tile) { sweep<Average<false>>(tile); }
void average_grad_by_columns(const PoolTile& tile) { sweep<Average<true>>(tile); }

}  // namespace cliffless::kernels::CLIFFLESS_TARGET::pool
HWY_AFTER_NAMESPACE();
