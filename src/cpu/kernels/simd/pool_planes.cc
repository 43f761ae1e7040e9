// Pooling with a plane in each lane: channels-last tensors, and planes too narrow to fill a vector.

#include "cpu/kernels/simd/pool_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET::pool {
namespace {

// Loads a whole vector of adjacent planes.
struct Adjacent {
  static constexpr bool kIsWhole = true;
  HWY_INLINE Floats load(const float* from, int vector) const {
    return hn::LoadU(FloatTag(), from + vector * kWidth);
  }
};

// Loads up to a vector of planes at any step.
struct Spread {
  static constexpr bool kIsWhole = false;

  HWY_INLINE Spread(Index step, Index planes)
      : count(std::min(planes, kWidth)),
        offsets(hn::Mul(hn::Min(hn::Iota(IntTag(), 0), low_half(count - 1)), low_half(step))),
        is_adjacent(step == 1) {}

  HWY_INLINE Floats load(const float* from, int /*vector*/) const {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    const FloatTag tag;
    if (is_adjacent) {
      return hn::MaskedLoad(hn::FirstN(tag, static_cast<std::size_t>(count)), tag, from);
    }
#endif
    return hn::GatherIndex(FloatTag(), from, offsets);
  }

  Index count;
  Ints offsets;
  bool is_adjacent;
};

// One result pixel, from one plane on.
struct Pixel {
  const ResultRow& row;
  Index column;
  Index begin;
  Index end;
  Index plane;
  Index lanes;
};

template <int kVectors>
HWY_INLINE void store_pixel(const PoolTile& tile, const Pixel& at, const Floats* values) {
  const Index step = tile.result_steps.plane;
  float* const to =
      tile.result + at.row.offset + at.column * tile.result_steps.column + at.plane * step;
  CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
    if (tile.stream) {
      hn::Stream(values[v], FloatTag(), to + v * kWidth);
    } else {
      store_lanes(values[v], to + v * kWidth * step, step, at.lanes);
    }
  }
}

template <bool kIndexed>
struct Max {
  template <int kVectors, class Planes>
  static HWY_INLINE void run(const PoolTile& tile, const Planes& planes, const Pixel& at) {
    const Index least = at.row.sources[0].index + at.begin;
    Floats best[kVectors];
    Ints winner[kVectors];
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
      best[v] = floats(kLowest);
      winner[v] = low_half(least);
    }
    const Index dilation = tile.columns.dilation;
    const Index step = tile.source_steps.column;
    const float* const corner = tile.source + at.plane * tile.source_steps.plane + at.begin * step;
    for (const SourceRow& row : at.row.sources) {
      const float* from = corner + row.offset;
      for (Index tap = at.begin; tap < at.end; tap += dilation, from += dilation * step) {
        const Ints position = low_half(row.index + tap);
        CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Floats value = planes.load(from, v);
          const Mask wins = beats(value, best[v]);
          best[v] = hn::IfThenElse(wins, value, best[v]);
          if constexpr (kIndexed) winner[v] = choose(wins, position, winner[v]);
        }
      }
    }
    store_pixel<kVectors>(tile, at, best);
    if constexpr (kIndexed) {
      const PoolSteps steps = tile.winner_steps;
      const Index offset = at.row.winner_offset + at.column * steps.column + at.plane * steps.plane;
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
        store_winners(winner[v], least, tile.winners, offset + v * kWidth * steps.plane,
                      steps.plane, at.lanes);
      }
    }
  }
};

template <bool kIsGradient>
struct Average {
  template <int kVectors, class Planes>
  static HWY_INLINE void run(const PoolTile& tile, const Planes& planes, const Pixel& at) {
    Floats total[kVectors];
    CLIFFLESS_UNROLL for (Floats& sum : total) sum = floats(0);
    const Index step = tile.source_steps.column;
    const float* const corner = tile.source + at.plane * tile.source_steps.plane + at.begin * step;
    for (const SourceRow& row : at.row.sources) {
      const float* from = corner + row.offset;
      for (Index tap = at.begin; tap < at.end;) {
        Floats part[kVectors];
        CLIFFLESS_UNROLL for (Floats& sum : part) sum = floats(0);
        for (const Index end = std::min(at.end, tap + kPartialSumTerms); tap < end;
             ++tap, from += step) {
          CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
            const Floats value = planes.load(from, v);
            part[v] = kIsGradient ? hn::MulAdd(value, floats(tile.columns.weight[tap]), part[v])
                                  : hn::Add(value, part[v]);
          }
        }
        CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
          total[v] = kIsGradient ? hn::MulAdd(part[v], floats(row.weight), total[v])
                                 : hn::Add(part[v], total[v]);
        }
      }
    }
    if constexpr (!kIsGradient) {
      const Floats divisor = floats(at.row.divisor * tile.columns.divisor[at.column]);
      CLIFFLESS_UNROLL for (Floats& sum : total) sum = hn::Div(sum, divisor);
    }
    store_pixel<kVectors>(tile, at, total);
  }
};

template <bool kIsShort>
struct MaxGradient {
  static HWY_INLINE Ints load_winners(const Winners& winners, Index offset) {
    const IntTag tag;
    if constexpr (kIsShort) return hn::PromoteTo(tag, hn::LoadU(ShortTag(), winners.low + offset));
    const hn::Repartition<Index, IntTag> wide;
    const Index* const from = winners.full + offset;
    return hn::ConcatEven(tag, hn::BitCast(tag, hn::LoadU(wide, from + kWidth / 2)),
                          hn::BitCast(tag, hn::LoadU(wide, from)));
  }

  template <int kVectors, class Planes>
  static HWY_INLINE void run(const PoolTile& tile, const Planes& planes, const Pixel& at) {
    Floats total[kVectors];
    CLIFFLESS_UNROLL for (Floats& sum : total) sum = floats(0);
    const Index position = at.row.index + at.column;
    const Ints own = low_half(kIsShort ? position & 0xffff : position);
    const float* const source = tile.source + at.plane * tile.source_steps.plane;
    for (const SourceRow& row : at.row.sources) {
      for (Index tap = at.begin; tap < at.end; ++tap) {
        const float* const from = source + row.offset + tap * tile.source_steps.column;
        const Index offset = row.winner_offset + tap * tile.winner_steps.column + at.plane;
        CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
          const auto won = hn::Eq(load_winners(tile.winners, offset + v * kWidth), own);
          total[v] = hn::Add(
              total[v], hn::IfThenElseZero(hn::RebindMask(FloatTag(), won), planes.load(from, v)));
        }
      }
    }
    store_pixel<kVectors>(tile, at, total);
  }
};

// Covers the planes in groups of kVectors vectors. A last group overlaps the one before it.
template <class Pass, int kVectors, class Planes>
HWY_NOINLINE void sweep(const PoolTile& shared, const Planes& shared_planes) {
  // Copies, which the compiler knows that no store changes.
  const PoolTile tile = shared;
  const Planes planes = shared_planes;
  const Index lanes = Planes::kIsWhole ? kWidth : std::min(kWidth, tile.planes);
  const Index last = tile.planes - kVectors * lanes;
  for (const ResultRow row : tile.rows) {
    for (Index column = 0; column < tile.columns.count; ++column) {
      Pixel at{row, column, tile.columns.begin[column], tile.columns.end[column], 0, lanes};
      for (;; at.plane = std::min(last, at.plane + kVectors * kWidth)) {
        Pass::template run<kVectors>(tile, planes, at);
        if (at.plane == last) break;
      }
    }
  }
  if (tile.stream) hwy::FlushStream();
}

template <class Pass>
void run(const PoolTile& tile) {
  if (tile.source_steps.plane != 1 || tile.planes < kWidth) {
    return sweep<Pass, 1>(tile, Spread(tile.source_steps.plane, tile.planes));
  }
  // Wider groups share the loops' overhead, as long as their overlap is small.
  const auto suits = [&](Index group) {
    return tile.planes % group == 0 || tile.planes > 4 * group;
  };
  if (suits(4 * kWidth)) return sweep<Pass, 4>(tile, Adjacent());
  if (suits(2 * kWidth)) return sweep<Pass, 2>(tile, Adjacent());
  sweep<Pass, 1>(tile, Adjacent());
}

}  // namespace

void max_by_planes(const PoolTile& tile) {
  tile.winners.exist() ? run<Max<true>>(tile) : run<Max<false>>(tile);
}

void max_grad_by_planes(const PoolTile& tile) {
  tile.winners.low != nullptr ? run<MaxGradient<true>>(tile) : run<MaxGradient<false>>(tile);
}

void average_by_planes(const PoolTile& tile) { run<Average<false>>(tile); }
void average_grad_by_planes(const PoolTile& tile) { run<Average<true>>(tile); }

}  // namespace cliffless::kernels::CLIFFLESS_TARGET::pool
HWY_AFTER_NAMESPACE();
