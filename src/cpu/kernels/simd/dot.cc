#include "cpu/kernels/blocks.h"
#include "cpu/kernels/simd/finish_tile.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

template <bool kMasked>
HWY_INLINE Vec read(const float* from, Index count) {
  return kMasked ? load_first(from, count) : load(from);
}

// Holds the vectors of `held` in registers while those of `passing` go by.
template <bool kMasked, int kHeld, int kPassing>
HWY_INLINE void multiply_add(const float* const (&held)[kHeld], Index held_at,
                             const float* const (&passing)[kPassing], Index passing_at, Index count,
                             Vec (&sums)[kHeld][kPassing]) {
  Vec left[kHeld];
  CLIFFLESS_UNROLL for (int h = 0; h < kHeld; ++h) {
    left[h] = in_register(read<kMasked>(held[h] + held_at, count));
  }
  CLIFFLESS_UNROLL for (int p = 0; p < kPassing; ++p) {
    Vec right = read<kMasked>(passing[p] + passing_at, count);
    if constexpr (kHeld > 1) right = in_register(right);
    CLIFFLESS_UNROLL for (int h = 0; h < kHeld; ++h) {
      sums[h][p] = mul_add(left[h], right, sums[h][p]);
    }
  }
}

// One operand's share of a tile.
struct Side {
  const float* data;
  const Index* rows;
  const Index* results;
  Index Run::* start;
  Index first = 0;
};

// Each sum has a vector to itself.
struct Place {
  HWY_INLINE bool rows_are_channels() const { return held.start == &Run::b; }
  HWY_INLINE Vec of_row(const float* values, int h) const { return splat(values[held.first + h]); }
  HWY_INLINE Vec of_vector(const float* values, int p) const {
    return splat(values[passing.first + p]);
  }
  HWY_INLINE Vec read(int h, int p) const { return splat(c[held.results[h] + passing.results[p]]); }
  template <int kPassing>
  HWY_INLINE void write(int h, const Vec (&sums)[kPassing]) const {
    float* const results = c + held.results[h];
    CLIFFLESS_UNROLL for (int p = 0; p < kPassing; ++p) {
      results[passing.results[p]] = first_lane(sums[p]);
    }
  }

  float* c;
  const Side& held;
  const Side& passing;
};

template <int kHeld, int kPassing>
void dot_tile(const Dot& args, const Side& held_side, const Side& passing_side) {
  const float* held[kHeld];
  const float* passing[kPassing];
  Vec sums[kHeld][kPassing];
  CLIFFLESS_UNROLL for (int h = 0; h < kHeld; ++h) {
    held[h] = held_side.data + held_side.rows[h];
    CLIFFLESS_UNROLL for (int p = 0; p < kPassing; ++p) sums[h][p] = zero();
  }
  CLIFFLESS_UNROLL for (int p = 0; p < kPassing; ++p) {
    passing[p] = passing_side.data + passing_side.rows[p];
  }
  const Index rest = args.length & (kLanes - 1);
  const Index whole = args.length - rest;
  for (const Run& run : args.runs) {
    Index held_at = run.*held_side.start;
    Index passing_at = run.*passing_side.start;
    for (const Index end = held_at + whole; held_at < end;) {
      multiply_add<false>(held, held_at, passing, passing_at, kLanes, sums);
      held_at += kLanes;
      passing_at += kLanes;
      // Otherwise the compiler steps a pointer per row, and runs out of registers.
      asm("" : "+r"(held_at), "+r"(passing_at));
    }
    if (rest != 0) multiply_add<true>(held, held_at, passing, passing_at, rest, sums);
  }
  CLIFFLESS_UNROLL for (int h = 0; h < kHeld; ++h) {
    CLIFFLESS_UNROLL for (int p = 0; p < kPassing; ++p) sums[h][p] = splat_sum(sums[h][p]);
  }
  finish_tile(args.epilogue, Place{args.c, held_side, passing_side}, sums);
}

using TileKernel = void (*)(const Dot&, const Side&, const Side&);

// Entry [held - 1][passing - 1]. The shorter side is the held one.
template <int kEntry>
constexpr TileKernel tile_kernel() {
  constexpr int kHeld = kEntry / kMaxDotColumns + 1;
  constexpr int kPassing = kEntry % kMaxDotColumns + 1;
  if constexpr (kHeld <= kPassing && kPassing <= dot_columns(kRegisters, kHeld)) {
    return &dot_tile<kHeld, kPassing>;
  } else {
    return nullptr;
  }
}

template <int... kEntries>
constexpr auto tile_kernels(std::integer_sequence<int, kEntries...> /*entries*/) {
  return std::array<TileKernel, sizeof...(kEntries)>{tile_kernel<kEntries>()...};
}

void dot(const Dot& args) {
  static constexpr auto kKernels =
      tile_kernels(std::make_integer_sequence<int, dot_rows(kRegisters) * kMaxDotColumns>());
  const EvenBlocks row_blocks(args.rows, dot_rows(kRegisters));
  const EvenBlocks column_blocks(args.columns, dot_columns(kRegisters, row_blocks.size_of(0)));
  Side a{args.a, args.a_rows, args.c_rows, &Run::a};
  for (Index i = 0; i < row_blocks.count(); ++i) {
    const int rows = row_blocks.size_of(i);
    Side b{args.b, args.b_rows, args.c_columns, &Run::b};
    for (Index j = 0; j < column_blocks.count(); ++j) {
      const int columns = column_blocks.size_of(j);
      if (rows <= columns) {
        kKernels[(rows - 1) * kMaxDotColumns + columns - 1](args, a, b);
      } else {
        kKernels[(columns - 1) * kMaxDotColumns + rows - 1](args, b, a);
      }
      b.rows += columns;
      b.results += columns;
      b.first += columns;
    }
    a.rows += rows;
    a.results += rows;
  }
}

}  // namespace

void (*const kDot)(const Dot&) = &dot;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
