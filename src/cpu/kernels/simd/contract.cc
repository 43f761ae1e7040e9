#include "cpu/kernels/blocks.h"
#include "cpu/kernels/simd/finish_tile.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// Equal tiles: `tiles` down from `row`, by `strips` across from `column`, for some of the repeats.
struct Grid {
  const float* b;
  Index b_strip;
  Index column;
  Index width;
  Index strips;
  Index row;
  Index tiles;
  Range repeats;
};

// Loads and stores the vectors of a strip. A ragged last vector moves back to overlap the one
// before it, so only a strip narrower than one vector needs masks.
template <int kVectors>
struct Columns {
  Index width;

  HWY_INLINE Index at(int v) const { return v + 1 < kVectors ? v * kLanes : width - kLanes; }
  HWY_INLINE Vec read(const float* row, int v) const { return load(row + at(v)); }
  HWY_INLINE void write(Vec value, float* row, int v) const { store(value, row + at(v)); }
};

struct MaskedColumns {
  Index width;

  HWY_INLINE Vec read(const float* row, int /*v*/) const { return load_first(row, width); }
  HWY_INLINE void write(Vec value, float* row, int /*v*/) const { store_first(value, row, width); }
};

template <int kRows, int kVectors, bool kLanewise, class Access>
HWY_INLINE void multiply_add(const Access& columns, const float* const (&a)[kRows], Index at,
                             const float* b, Vec (&sums)[kRows][kVectors]) {
  // The shorter side of the tile waits in registers while the longer one passes by.
  if constexpr (kLanewise) {
    Vec right[kVectors];
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = in_register(columns.read(b, v));
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = mul_add(columns.read(a[r] + at, v), right[v], sums[r][v]);
      }
    }
  } else if constexpr (kVectors <= kRows) {
    Vec right[kVectors];
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = in_register(columns.read(b, v));
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec left = splat(a[r][at]);
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = mul_add(left, right[v], sums[r][v]);
      }
    }
  } else {
    Vec left[kRows];
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) left[r] = splat(a[r][at]);
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec right = kRows > 1 ? in_register(columns.read(b, v)) : columns.read(b, v);
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] = mul_add(left[r], right, sums[r][v]);
      }
    }
  }
}

#if HWY_TARGET == HWY_NEON || HWY_TARGET == HWY_SSSE3
// Four consecutive terms, with one load for each row. Arm's FMA takes its factor from any lane.
template <int kRows, int kVectors, class Access>
HWY_INLINE void multiply_add_four(const Access& columns, const float* const (&a)[kRows], Index at,
                                  const float* b, Index b_step, Vec (&sums)[kRows][kVectors]) {
  Vec left[kRows];
  CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) left[r] = load(a[r] + at);
  const auto term = [&](auto lane) HWY_ATTR {
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec right = columns.read(b + lane * b_step, v);
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] = mul_add(hn::Broadcast<decltype(lane)::value>(left[r]), right, sums[r][v]);
      }
    }
  };
  term(std::integral_constant<int, 0>());
  term(std::integral_constant<int, 1>());
  term(std::integral_constant<int, 2>());
  term(std::integral_constant<int, 3>());
}
#endif

template <int kVectors, class Access>
struct Place {
  HWY_INLINE Place(const Contract& args, const Access& columns, Index row, Index column,
                   Index repeat)
      : args(args),
        columns(columns),
        row(row),
        column(column),
        repeat(repeat),
        c(args.c + repeat * args.repeats.c + column),
        c_rows(args.c_rows + row),
        may_stream(kVectors * kLanes % kLineFloats == 0 && args.stream &&
                   columns.width == kVectors * kLanes) {}

  HWY_INLINE bool rows_are_channels() const { return args.row_channels != nullptr; }
  HWY_INLINE Vec of_row(const float* values, int r) const {
    return splat(values[repeat * args.repeats.channel + args.row_channels[row + r]]);
  }
  HWY_INLINE Vec of_vector(const float* values, int v) const {
    return columns.read(values + repeat * args.repeats.channel + column, v);
  }
  HWY_INLINE Vec read(int r, int v) const { return columns.read(c + c_rows[r], v); }
  HWY_INLINE void write(int r, const Vec (&sums)[kVectors]) const {
    float* const to = c + c_rows[r];
    if (may_stream && reinterpret_cast<std::uintptr_t>(to) % kLineBytes == 0) {
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) stream(sums[v], to + v * kLanes);
    } else {
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) columns.write(sums[v], to, v);
    }
  }

  const Contract& args;
  Access columns;
  Index row;
  Index column;
  Index repeat;
  float* c;
  const Index* c_rows;
  bool may_stream;
};

template <int kRows, int kVectors, bool kLanewise, class Access>
HWY_INLINE void sum_runs(const Contract& args, const Access& columns,
                         const float* const (&a)[kRows], const float* strip,
                         Vec (&sums)[kRows][kVectors]) {
  if (args.length == 1) {
    for (const Run& run : args.runs) {
      multiply_add<kRows, kVectors, kLanewise>(columns, a, run.a, strip + run.b, sums);
    }
    return;
  }
  for (const Run& run : args.runs) {
    Index at = run.a;
    const float* b = strip + run.b;
    Index left = args.length;
    if constexpr (kLanewise) {
      // Each load hops between taps, which hides from the hardware that the strips are a stream.
      if (args.rows_first) {
        const Index ahead = at + (left - 1) * args.a_step + kVectors * kLanes;
        CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
          CLIFFLESS_UNROLL for (Index v = 0; v < kVectors * kLanes; v += kLineFloats) {
            __builtin_prefetch(a[r] + ahead + v);
          }
        }
      }
    }
#if HWY_TARGET == HWY_NEON || HWY_TARGET == HWY_SSSE3
    if constexpr (!kLanewise && kRows * (kVectors + 1) + 2 <= kRegisters) {
      for (; args.a_step == 1 && left >= 4; left -= 4, at += 4, b += 4 * args.b_step) {
        multiply_add_four(columns, a, at, b, args.b_step, sums);
      }
      if (left == 0) continue;
    }
#endif
    do {
      multiply_add<kRows, kVectors, kLanewise>(columns, a, at, b, sums);
      at += args.a_step;
      b += args.b_step;
      // Otherwise the compiler steps a pointer per row.
      asm("" : "+r"(at));
    } while (--left != 0);
  }
}

template <int kRows, int kVectors, bool kLanewise, class Access>
void run_grid(const Contract& args, const Grid& grid) {
  const Access columns{grid.width};
  const Index fmas = args.length * std::ssize(args.runs) * kRows * kVectors;
  for (Index row = grid.row; row < grid.row + grid.tiles * kRows; row += kRows) {
    for (Index repeat = grid.repeats.begin; repeat < grid.repeats.end; ++repeat) {
      const float* const first = args.a + repeat * args.repeats.a + (kLanewise ? grid.column : 0);
      const float* a[kRows];
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) a[r] = first + args.a_rows[row + r];
      const float* b = grid.b + repeat * args.repeats.b;
      const Index end = grid.column + grid.strips * grid.width;
      for (Index column = grid.column; column < end; column += grid.width, b += grid.b_strip) {
        if (args.prefetcher != nullptr) args.prefetcher->advance(fmas);
        Vec sums[kRows][kVectors];
        CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
          CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = zero();
        }
        sum_runs<kRows, kVectors, kLanewise>(args, columns, a, b, sums);
        finish_tile(args.epilogue, Place<kVectors, Access>(args, columns, row, column, repeat),
                    sums);
        if constexpr (kLanewise) {
          CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) a[r] += grid.width;
        }
      }
    }
  }
}

using GridKernel = void (*)(const Contract&, const Grid&);

// Entry [vectors][rows - 1], where 0 vectors stands for a masked one.
template <bool kLanewise, int kEntry>
constexpr GridKernel grid_kernel() {
  constexpr int kVectors = kEntry / kMaxContractRows;
  constexpr int kRows = kEntry % kMaxContractRows + 1;
  if constexpr (kVectors == 0) {
    return &run_grid<kRows, 1, kLanewise, MaskedColumns>;
  } else if constexpr (kRows <= contract_rows(kRegisters, kVectors)) {
    return &run_grid<kRows, kVectors, kLanewise, Columns<kVectors>>;
  } else {
    return nullptr;
  }
}

template <bool kLanewise, int... kEntries>
constexpr auto grid_kernels(std::integer_sequence<int, kEntries...> /*entries*/) {
  return std::array<GridKernel, sizeof...(kEntries)>{grid_kernel<kLanewise, kEntries>()...};
}

constexpr auto kBroadcastKernels = grid_kernels<false>(
    std::make_integer_sequence<int, (kMaxContractVectors + 1) * kMaxContractRows>());
constexpr auto kLanewiseKernels = grid_kernels<true>(
    std::make_integer_sequence<int, (kMaxLanewiseVectors + 1) * kMaxContractRows>());

// Runs the strips of `grid` on all rows.
HWY_INLINE void run_strips(const Contract& args, Grid grid) {
  const int vectors = static_cast<int>((grid.width + kLanes - 1) / kLanes);
  const GridKernel* const kernels =
      (args.lanewise ? kLanewiseKernels.data() : kBroadcastKernels.data()) +
      Index{grid.width < kLanes ? 0 : vectors} * kMaxContractRows;
  const EvenBlocks blocks(args.rows, contract_rows(kRegisters, vectors));
  const Index passes = args.rows_first ? 1 : std::exchange(grid.strips, 1);
  for (Index pass = 0; pass < passes; ++pass, grid.column += grid.width, grid.b += grid.b_strip) {
    grid.row = 0;
    grid.tiles = blocks.long_blocks;
    if (grid.tiles > 0) kernels[blocks.size](args, grid);
    grid.row = blocks.long_blocks * (blocks.size + 1);
    grid.tiles = blocks.short_blocks;
    kernels[blocks.size - 1](args, grid);
  }
}

void contract(const Contract& args) {
  const Index width = args.vectors * kLanes;
  Index whole = static_cast<std::uint32_t>(args.columns) / static_cast<std::uint32_t>(width);
  if (args.b_strip == 0 && joins_last_strip(args.columns, args.vectors, kLanes)) --whole;
  const Index rest = args.columns - whole * width;
  const Index b_strip = args.b_strip != 0 ? args.b_strip : width;
  const Index together = args.rows_first ? args.repeats.count : 1;
  for (Index repeat = 0; repeat < args.repeats.count; repeat += together) {
    Grid grid{args.b, b_strip, 0, width, whole, 0, 0, {repeat, repeat + together}};
    if (whole > 0) run_strips(args, grid);
    grid.b += whole * b_strip;
    grid.column = whole * width;
    grid.width = rest;
    grid.strips = 1;
    if (rest > 0) run_strips(args, grid);
  }
  if (args.stream) hwy::FlushStream();
}

}  // namespace

void (*const kContract)(const Contract&) = &contract;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
