#include "cpu/kernels/norm.h"

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

static_assert(kLanes <= kNormPadding);

// Independent sums that hide the latency of an addition.
constexpr int kChains = 4;
// Lines summed in registers before the sums by column go back to memory.
constexpr int kLinesAtOnce = 4;
// In a shorter line, the cached stores at unaligned ends cost more than streaming saves.
constexpr Index kShortestStream = 1024;

constexpr float kOnes[kNormPadding] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

template <bool kWhole>
HWY_INLINE Vec load_some(const float* from, Index count) {
  if constexpr (kWhole) return load(from);
  return load_first(from, count);
}

template <bool kGrad>
struct Sums {
  Vec first;
  Vec second;
  Vec third;

  template <bool kWhole>
  HWY_INLINE void take(const NormBlock& block, Index line, Index i, Vec center, Index count) {
    const Vec d = sub(load_some<kWhole>(block.in + line * block.in_step + i, count), center);
    first = add(first, d);
    if constexpr (kGrad) {
      const Vec grad = load_some<kWhole>(block.grad + line * block.grad_step + i, count);
      second = mul_add(d, grad, second);
      third = add(third, grad);
    } else {
      second = mul_add(d, d, second);
    }
  }

  HWY_INLINE void merge(const Sums& other) {
    first = add(first, other.first);
    second = add(second, other.second);
    third = add(third, other.third);
  }
};

template <bool kGrad>
void reduce_lines(const NormBlock block) {
  const Index rest = block.length % kLanes;
  const Vec ones_in_rest = load_first(kOnes, rest);
  for (Index line = 0; line < block.lines; ++line) {
    const Vec center = splat(block.center[line]);
    // No default construction: GCC gives the implicit constructor the wrong target on aarch64.
    const Sums<kGrad> none{zero(), zero(), zero()};
    Sums<kGrad> sums[kChains] = {none, none, none, none};
    Index i = 0;
    for (; i + kChains * kLanes <= block.length; i += kChains * kLanes) {
      CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) {
        sums[v].template take<true>(block, line, i + v * kLanes, center, kLanes);
      }
    }
    CLIFFLESS_UNROLL for (int v = 1; v < kChains; ++v) sums[0].merge(sums[v]);
    for (; i + kLanes <= block.length; i += kLanes) {
      sums[0].template take<true>(block, line, i, center, kLanes);
    }
    if (rest > 0) sums[0].template take<false>(block, line, i, mul(center, ones_in_rest), rest);
    block.sums[0][line] = sum_lanes(sums[0].first);
    block.sums[1][line] = sum_lanes(sums[0].second);
    if constexpr (kGrad) block.sums[2][line] = sum_lanes(sums[0].third);
  }
}

// Adds one vector of each of kLines lines, `apart` lines apart, to the sums of its columns.
template <bool kGrad, int kLines, bool kWhole>
HWY_INLINE void add_to_columns(const NormBlock& block, Index line, Index apart, Index i) {
  const Vec center = load(block.center + i);
  Sums<kGrad> sums{load(block.sums[0] + i), load(block.sums[1] + i),
                   kGrad ? load(block.sums[2] + i) : zero()};
  CLIFFLESS_UNROLL for (int k = 0; k < kLines; ++k) {
    sums.template take<kWhole>(block, line + k * apart, i, center, block.length - i);
  }
  store(sums.first, block.sums[0] + i);
  store(sums.second, block.sums[1] + i);
  if constexpr (kGrad) store(sums.third, block.sums[2] + i);
}

template <bool kGrad, int kLines>
HWY_INLINE void add_lines(const NormBlock& block, Index line, Index apart) {
  Index i = 0;
  for (; i + kLanes <= block.length; i += kLanes) {
    add_to_columns<kGrad, kLines, true>(block, line, apart, i);
  }
  if (i < block.length) add_to_columns<kGrad, kLines, false>(block, line, apart, i);
}

template <bool kGrad>
void reduce_columns(const NormBlock block) {
  for (Index i = 0; i < block.length; i += kLanes) {
    CLIFFLESS_UNROLL for (float* const sums : block.sums) store(zero(), sums + i);
  }
  // Lines from distant parts of the block make streams that the processor can fetch ahead in.
  const Index apart = block.lines / kLinesAtOnce;
  for (Index line = 0; line < apart; ++line) add_lines<kGrad, kLinesAtOnce>(block, line, apart);
  for (Index line = apart * kLinesAtOnce; line < block.lines; ++line) {
    add_lines<kGrad, 1>(block, line, 0);
  }
}

template <bool kByColumn, bool kGrad>
class Line {
 public:
  HWY_INLINE Line(const NormBlock& block, Index line)
      : block_(block),
        in_(block.in + line * block.in_step),
        grad_(kGrad ? block.grad + line * block.grad_step : nullptr),
        out_(block.out + line * block.out_step),
        center_(of_line(block.center, line)),
        scale_(of_line(block.scale, line)),
        shift_(of_line(block.shift, line)),
        grad_scale_(kGrad ? of_line(block.grad_scale, line) : zero()) {}

  HWY_INLINE void write(Index begin, Index end) const {
    if (end - begin < kLanes) {
      if (end > begin) store_first(at<false>(begin, end - begin), out_ + begin, end - begin);
      return;
    }
    // The last vector overlaps the one before, so it is read first: `out` may be `grad`.
    const Vec last = at<true>(end - kLanes, kLanes);
    _Pragma("GCC unroll 2") for (Index i = begin; i + kLanes < end; i += kLanes) {
      store(at<true>(i, kLanes), out_ + i);
    }
    store(last, out_ + end - kLanes);
  }

  HWY_INLINE void write_streaming() const {
    const Index length = block_.length;
    const auto floats = static_cast<Index>(reinterpret_cast<std::uintptr_t>(out_) / sizeof(float));
    Index begin = 0;
    Index end = length;
    if (floats % kLanes != 0 || length % kLanes != 0) {
      if (length < kShortestStream) return write(0, length);
      begin = -floats & (kLineFloats - 1);
      end -= (length - begin) % kLineFloats;
    }
    write(0, begin);
    for (Index i = begin; i < end; i += kLanes) stream(at<true>(i, kLanes), out_ + i);
    write(end, length);
  }

 private:
  static HWY_INLINE Vec of_line(const float* values, Index line) {
    return kByColumn ? zero() : splat(values[line]);
  }

  static HWY_INLINE Vec pick(const float* by_column, Index i, Vec by_line) {
    return kByColumn ? load(by_column + i) : by_line;
  }

  template <bool kWhole>
  HWY_INLINE Vec at(Index i, Index count) const {
    const Vec d = sub(load_some<kWhole>(in_ + i, count), pick(block_.center, i, center_));
    const Vec value = mul_add(d, pick(block_.scale, i, scale_), pick(block_.shift, i, shift_));
    if constexpr (!kGrad) return value;
    return mul_add(load_some<kWhole>(grad_ + i, count), pick(block_.grad_scale, i, grad_scale_),
                   value);
  }

  const NormBlock& block_;
  const float* in_;
  const float* grad_;
  float* out_;
  Vec center_;
  Vec scale_;
  Vec shift_;
  Vec grad_scale_;
};

// Blocks are passed by value so that the compiler knows that no store changes them.
template <bool kByColumn, bool kGrad>
void apply_lines(const NormBlock block) {
  using Writer = Line<kByColumn, kGrad>;
  if (block.streams) {
    for (Index line = 0; line < block.lines; ++line) Writer(block, line).write_streaming();
    hwy::FlushStream();
  } else {
    for (Index line = 0; line < block.lines; ++line) Writer(block, line).write(0, block.length);
  }
}

template <bool kByColumn>
void apply(const NormBlock& block) {
  block.grad != nullptr ? apply_lines<kByColumn, true>(block)
                        : apply_lines<kByColumn, false>(block);
}

void reduce_by_line(const NormBlock& block) {
  block.grad != nullptr ? reduce_lines<true>(block) : reduce_lines<false>(block);
}

void reduce_by_column(const NormBlock& block) {
  block.grad != nullptr ? reduce_columns<true>(block) : reduce_columns<false>(block);
}

}  // namespace

const NormKernels kNorm{.by_line = {&reduce_by_line, &apply<false>},
                        .by_column = {&reduce_by_column, &apply<true>}};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
