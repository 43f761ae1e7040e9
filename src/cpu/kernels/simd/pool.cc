// Pooling along runs of one plane: windows that are wider than a vector, and the scatter.

#include "cpu/kernels/simd/pool_lanes.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET::pool {
namespace {

HWY_INLINE Floats read(const float* from) { return hn::LoadU(FloatTag(), from); }

// A run has at least one vector. Its last vector overlaps the one before it.
HWY_INLINE Floats sum_of(const float* run, Index count) {
  Floats total = floats(0);
  Index i = 0;
  constexpr int kChains = 4;  // Independent sums that hide the latency of an addition.
  while (HWY_UNLIKELY(count - i > 2 * kChains * kWidth)) {
    Floats sums[kChains] = {floats(0), floats(0), floats(0), floats(0)};
    const Index end = std::min(count, i + kPartialSumTerms * kWidth);
    for (; i + kChains * kWidth <= end; i += kChains * kWidth) {
      CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) {
        sums[v] = hn::Add(sums[v], read(run + i + v * kWidth));
      }
    }
    total = hn::Add(total, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  for (; i + kWidth <= count; i += kWidth) total = hn::Add(total, read(run + i));
  const Mask is_counted = hn::FirstN(FloatTag(), static_cast<std::size_t>(kWidth - (count - i)));
  return hn::Add(total, hn::IfThenZeroElse(is_counted, read(run + count - kWidth)));
}

struct Average {
  static HWY_INLINE float run(const PoolTile& tile, Index plane, const ResultRow& row,
                              Index column) {
    const Index begin = tile.columns.begin[column];
    const float* const corner = tile.source + plane * tile.source_steps.plane + begin;
    Floats total = floats(0);
    for (const SourceRow& source : row.sources) {
      total = hn::Add(total, sum_of(corner + source.offset, tile.columns.end[column] - begin));
    }
    return hn::GetLane(hn::SumOfLanes(FloatTag(), total)) /
           (row.divisor * tile.columns.divisor[column]);
  }
};

// Finds the largest value first, and then its place.
struct Max {
  struct Tap {
    const SourceRow* row;
    Index column;
  };

  static HWY_INLINE Tap last_nan(const float* corner, const ResultRow& row, Index count) {
    for (const SourceRow* source = &row.sources.back();; --source) {
      for (Index i = count - 1; i >= 0; --i) {
        if (__builtin_isnan(corner[source->offset + i])) return {source, i};
      }
    }
  }

  static HWY_INLINE Tap first_equal(const float* corner, const ResultRow& row, Index count,
                                    Floats wanted) {
    for (const SourceRow* source = row.sources.data();; ++source) {
      for (Index i = 0; i < count; i += kWidth) {
        const Index at = std::min(i, count - kWidth);
        const Mask found = hn::Eq(read(corner + source->offset + at), wanted);
        const Index lane = hn::FindFirstTrue(FloatTag(), found);
        if (lane >= 0) return {source, at + lane};
      }
    }
  }

  static HWY_INLINE float run(const PoolTile& tile, Index plane, const ResultRow& row,
                              Index column) {
    const FloatTag tag;
    const Index begin = tile.columns.begin[column];
    const Index count = tile.columns.end[column] - begin;
    const float* const corner = tile.source + plane * tile.source_steps.plane + begin;
    Floats best = floats(kLowest);
    Mask has_nan = hn::FirstN(tag, 0);
    for (const SourceRow& source : row.sources) {
      for (Index i = 0; i < count; i += kWidth) {
        const Floats value = read(corner + source.offset + std::min(i, count - kWidth));
        best = hn::Max(best, value);
        has_nan = hn::Or(has_nan, hn::IsNaN(value));
      }
    }
    const Tap tap = hn::AllFalse(tag, has_nan)
                        ? first_equal(corner, row, count, hn::MaxOfLanes(tag, best))
                        : last_nan(corner, row, count);
    const Index position = tap.row->index + begin + tap.column;
    const Index at =
        plane * tile.winner_steps.plane + row.winner_offset + column * tile.winner_steps.column;
    if (tile.winners.full != nullptr) tile.winners.full[at] = position;
    if (tile.winners.low != nullptr) tile.winners.low[at] = static_cast<std::uint16_t>(position);
    return corner[tap.row->offset + tap.column];
  }
};

template <class Pass>
void by_taps(const PoolTile& tile) {
  for (Index plane = 0; plane < tile.planes; ++plane) {
    for (const ResultRow& row : tile.rows) {
      float* const to = tile.result + plane * tile.result_steps.plane + row.offset;
      for (Index column = 0; column < tile.columns.count; ++column) {
        to[column * tile.result_steps.column] = Pass::run(tile, plane, row, column);
      }
    }
  }
}

// Global pooling has one window a plane, often a short one, so nothing else is left in its loop.
void average_by_taps(const PoolTile& tile) {
  const ResultRow& row = tile.rows[0];
  if (tile.rows.size() > 1 || row.sources.size() > 1 || tile.columns.count > 1) {
    return by_taps<Average>(tile);
  }
  const Index count = tile.columns.end[0] - tile.columns.begin[0];
  const float divisor = row.divisor * tile.columns.divisor[0];
  const float* from = tile.source + row.sources[0].offset + tile.columns.begin[0];
  float* to = tile.result + row.offset;
  for (Index plane = 0; plane < tile.planes; ++plane) {
    *to = hn::GetLane(hn::SumOfLanes(FloatTag(), sum_of(from, count))) / divisor;
    from += tile.source_steps.plane;
    to += tile.result_steps.plane;
  }
}

HWY_INLINE void fill_run(float value, float* to, Index count) {
  if (count < kWidth) return store_lanes(floats(value), to, 1, count);
  // Between the ends, no store straddles two cache lines.
  const auto gap = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % sizeof(Floats));
  hn::StoreU(floats(value), FloatTag(), to);
  for (Index i = gap / kFloatBytes; i + kWidth < count; i += kWidth) {
    hn::StoreU(floats(value), FloatTag(), to + i);
  }
  hn::StoreU(floats(value), FloatTag(), to + count - kWidth);
}

void average_grad_by_taps(const PoolTile& shared) {
  const PoolTile tile = shared;  // A copy, which the compiler knows that no store changes.
  const float weight = tile.columns.weight[0];
  for (Index plane = 0; plane < tile.planes; ++plane) {
    const float* const from = tile.source + plane * tile.source_steps.plane;
    float* const to = tile.result + plane * tile.result_steps.plane;
    for (const ResultRow& row : tile.rows) {
      float total = 0;
      for (const SourceRow& source : row.sources) total += from[source.offset] * source.weight;
      fill_run(total * weight, to + row.offset, tile.columns.count);
    }
  }
}

HWY_INLINE void copy_run(const float* from, Index count, float* to, Index step) {
  if (step != 1 || count < kWidth) {
    for (Index i = 0; i < count; ++i) to[i * step] = from[i];
    return;
  }
  for (Index i = 0; i + kWidth < count; i += kWidth) hn::StoreU(read(from + i), FloatTag(), to + i);
  hn::StoreU(read(from + count - kWidth), FloatTag(), to + count - kWidth);
}

// Only whole lines bypass the cache.
HWY_INLINE void stream_run(const float* from, Index count, float* to) {
  const auto gap = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(to) % kLineBytes);
  const Index begin = std::min(count, gap / kFloatBytes);
  const Index end = count - (count - begin) % kLineFloats;
  copy_run(from, begin, to, 1);
  for (Index i = begin; i < end; i += kWidth) hn::Stream(read(from + i), FloatTag(), to + i);
  copy_run(from + end, count - end, to + end, 1);
}

// Position is the unsigned type in which a winner's distance from the first position wraps around.
template <class Position, class Winner>
HWY_NOINLINE void scatter_planes(const PoolScatter& shared, const Winner* winners) {
  const PoolScatter args = shared;
  const auto size = static_cast<std::size_t>(args.inputs[0] * args.inputs[1] * args.inputs[2]);
  float* const buffer = args.buffer;
  for (Index plane = 0; plane < args.planes; ++plane) {
    for (std::size_t i = 0; i < size + PoolScatter::kSpare / 2; i += kWidth) {
      hn::StoreU(floats(0), FloatTag(), buffer + i);
    }
    for (Index d = 0; d < args.outputs[0]; ++d) {
      for (Index h = 0; h < args.outputs[1]; ++h) {
        const float* from = args.source + plane * args.source_plane + d * args.source_steps[0] +
                            h * args.source_steps[1];
        const Winner* winner = winners + plane * args.winner_plane + d * args.winner_steps[0] +
                               h * args.winner_steps[1];
        for (Index w = 0; w < args.outputs[2]; ++w) {
          const std::size_t at = static_cast<Position>(*winner - args.first);
          // Several spare places, so that the additions to them do not wait for each other.
          buffer[std::min(at, size + w % (PoolScatter::kSpare / 2))] += *from;
          from += args.source_steps[2];
          winner += args.winner_steps[2];
        }
      }
    }
    const float* from = buffer;
    for (Index d = 0; d < args.inputs[0]; ++d) {
      for (Index h = 0; h < args.inputs[1]; ++h, from += args.inputs[2]) {
        float* const to = args.result + plane * args.result_plane + d * args.result_steps[0] +
                          h * args.result_steps[1];
        args.stream ? stream_run(from, args.inputs[2], to)
                    : copy_run(from, args.inputs[2], to, args.result_steps[2]);
      }
    }
  }
  if (args.stream) hwy::FlushStream();
}

template <int kWindows, bool kHasPositions>
void widen_windows(const RunningMax args) {
  for (Index i = 0; i < args.count; i += kWidth) {
    Floats best = read(args.values + i);
    Ints winner = kHasPositions ? hn::LoadU(IntTag(), args.positions + i) : low_half(0);
    CLIFFLESS_UNROLL for (int w = 1; w < kWindows; ++w) {
      const Index at = i + args.offsets[w];
      const Floats value = read(args.values + at);
      const Mask wins = beats(value, best);
      best = hn::IfThenElse(wins, value, best);
      if (kHasPositions) winner = choose(wins, hn::LoadU(IntTag(), args.positions + at), winner);
    }
    hn::StoreU(best, FloatTag(), args.values + i);
    if (kHasPositions) hn::StoreU(winner, IntTag(), args.positions + i);
  }
}

void running_max(const RunningMax& args) {
  constexpr void (*kKernels[][2])(RunningMax) = {
      {&widen_windows<2, false>, &widen_windows<2, true>},
      {&widen_windows<3, false>, &widen_windows<3, true>},
      {&widen_windows<4, false>, &widen_windows<4, true>}};
  kKernels[args.windows - 2][args.positions != nullptr ? 1 : 0](args);
}

void scatter(const PoolScatter& args) {
  if (args.winners.low != nullptr) return scatter_planes<std::uint16_t>(args, args.winners.low);
  scatter_planes<std::uint64_t>(args, args.winners.full);
}

}  // namespace
}  // namespace cliffless::kernels::CLIFFLESS_TARGET::pool
HWY_AFTER_NAMESPACE();

namespace cliffless::kernels::CLIFFLESS_TARGET {

const PoolKernels kPool{.lanes = pool::kWidth,
                        .max_by_planes = &pool::max_by_planes,
                        .average_by_planes = &pool::average_by_planes,
                        .max_grad_by_planes = &pool::max_grad_by_planes,
                        .average_grad_by_planes = &pool::average_grad_by_planes,
                        .max_by_columns = &pool::max_by_columns,
                        .average_by_columns = &pool::average_by_columns,
                        .average_grad_by_columns = &pool::average_grad_by_columns,
                        .max_by_taps = &pool::by_taps<pool::Max>,
                        .average_by_taps = &pool::average_by_taps,
                        .average_grad_by_taps = &pool::average_grad_by_taps,
                        .scatter = &pool::scatter,
                        .running_max = &pool::running_max};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
