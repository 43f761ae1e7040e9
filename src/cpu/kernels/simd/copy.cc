// Copies need shuffles and half vectors, so they use Highway directly. A ragged end is covered by
// a last block that overlaps the one before it, and a short axis by a narrower vector.

#include <hwy/highway.h>

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Index kWidest = hn::MaxLanes(hn::ScalableTag<float>());
constexpr Index kQuad = 4;

template <Index kWidth>
using Lanes = hn::CappedTag<float, kWidth>;

// Each Step copies a block of kAlong × kAcross elements.
template <Index kWidth>
struct DenseStep {
  static constexpr Index kAlong = kWidth;
  static constexpr Index kAcross = 1;
  static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& /*block*/) {
    hn::StoreU(hn::LoadU(Lanes<kWidth>(), from), Lanes<kWidth>(), to);
  }
};

template <Index kWidth>
struct SplatStep {
  static constexpr Index kAlong = kWidth;
  static constexpr Index kAcross = 1;
  static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& /*block*/) {
    hn::StoreU(hn::Set(Lanes<kWidth>(), *from), Lanes<kWidth>(), to);
  }
};

// Takes every second element. The upper load ends on the last one wanted, and not after it.
template <Index kWidth>
struct EvenStep {
  static constexpr Index kAlong = kWidth;
  static constexpr Index kAcross = 1;
  static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& /*block*/) {
    const Lanes<kWidth> tag;
    const auto upper = hn::Shuffle2301(hn::LoadU(tag, from + kWidth - 1));
    hn::StoreU(hn::ConcatEven(tag, upper, hn::LoadU(tag, from)), tag, to);
  }
};

// One quad from each of kWidth / 4 places, `step` apart.
template <Index kWidth>
HWY_INLINE auto load_quads(const float* from, Index step) {
  if constexpr (kWidth == kQuad) {
    return hn::LoadU(Lanes<kQuad>(), from);
  } else {
    return hn::Combine(Lanes<kWidth>(), load_quads<kWidth / 2>(from + kWidth / 8 * step, step),
                       load_quads<kWidth / 2>(from, step));
  }
}

// Turns kWidth rows of 4 into 4 rows of kWidth. The loads move data between 128-bit blocks, which
// leaves only cheap shuffles.
template <Index kWidth>
HWY_INLINE void transpose(const float* from, Index from_step, float* to, Index to_step) {
  const Lanes<kWidth> tag;
  const hn::Repartition<double, Lanes<kWidth>> pairs;
  const auto row0 = load_quads<kWidth>(from, kQuad * from_step);
  const auto row1 = load_quads<kWidth>(from + from_step, kQuad * from_step);
  const auto row2 = load_quads<kWidth>(from + 2 * from_step, kQuad * from_step);
  const auto row3 = load_quads<kWidth>(from + 3 * from_step, kQuad * from_step);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(tag, row0, row1));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(tag, row2, row3));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(tag, row0, row1));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(tag, row2, row3));
  hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, low01, low23)), tag, to);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, low01, low23)), tag, to + to_step);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, high01, high23)), tag, to + 2 * to_step);
  hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, high01, high23)), tag, to + 3 * to_step);
}

// kTargetAlong says whether `along` or `across` is the axis that is dense in the target.
template <bool kTargetAlong>
struct Transposing {
  static HWY_INLINE const CopyAxis& target_axis(const CopyBlock& block) {
    return kTargetAlong ? block.along : block.across;
  }
  static HWY_INLINE const CopyAxis& source_axis(const CopyBlock& block) {
    return kTargetAlong ? block.across : block.along;
  }

  template <Index kTarget, Index kSource>
  struct Shape {
    static constexpr Index kAlong = kTargetAlong ? kTarget : kSource;
    static constexpr Index kAcross = kTargetAlong ? kSource : kTarget;
  };

  template <Index kWidth>
  struct QuadStep : Shape<kWidth, kQuad> {
    static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& block) {
      transpose<kWidth>(from, target_axis(block).from, to, source_axis(block).to);
    }
  };

  // Two or three interleaved rows become separate ones.
  template <Index kRows>
  struct Split {
    template <Index kWidth>
    struct Step : Shape<kWidth, kRows> {
      static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& block) {
        const Lanes<kWidth> tag;
        hn::Vec<Lanes<kWidth>> rows[kRows];
        if constexpr (kRows == 2) {
          hn::LoadInterleaved2(tag, from, rows[0], rows[1]);
        } else {
          hn::LoadInterleaved3(tag, from, rows[0], rows[1], rows[2]);
        }
        for (Index r = 0; r < kRows; ++r) hn::StoreU(rows[r], tag, to + r * source_axis(block).to);
      }
    };
  };

  // Two or three separate rows become interleaved.
  template <Index kRows>
  struct Merge {
    template <Index kWidth>
    struct Step : Shape<kRows, kWidth> {
      static HWY_INLINE void copy(const float* from, float* to, const CopyBlock& block) {
        const Lanes<kWidth> tag;
        const Index step = target_axis(block).from;
        const auto first = hn::LoadU(tag, from);
        const auto second = hn::LoadU(tag, from + step);
        if constexpr (kRows == 2) {
          hn::StoreInterleaved2(first, second, tag, to);
        } else {
          hn::StoreInterleaved3(first, second, hn::LoadU(tag, from + 2 * step), tag, to);
        }
      }
    };
  };
};

template <class Step>
HWY_NOINLINE void sweep(const CopyBlock block) {
  const Index last_across = block.across.count - Step::kAcross;
  const Index last_along = block.along.count - Step::kAlong;
  const Index from_step = Step::kAlong * block.along.from;
  const Index to_step = Step::kAlong * block.along.to;
  for (Index i = 0; i < block.across.count; i += Step::kAcross) {
    const Index across = i < last_across ? i : last_across;
    const float* from_row = block.from + across * block.across.from;
    float* to_row = block.to + across * block.across.to;
    for (Index row = 0; row < block.rows.count; ++row) {
      const float* from = from_row;
      float* to = to_row;
      for (Index j = 0; j < last_along; j += Step::kAlong, from += from_step, to += to_step) {
        Step::copy(from, to, block);
      }
      Step::copy(from_row + last_along * block.along.from, to_row + last_along * block.along.to,
                 block);
      from_row += block.rows.from;
      to_row += block.rows.to;
    }
  }
}

// Sweeps with the widest vector that `count` elements fill, which are at least a quad.
template <template <Index> class Step, Index kWidth = kWidest>
void sweep_widest(const CopyBlock& block, Index count) {
  if constexpr (kWidth > kQuad) {
    if (count < kWidth) return sweep_widest<Step, kWidth / 2>(block, count);
  }
  sweep<Step<kWidth>>(block);
}

void copy_rows(CopyBlock block) {
  if (block.along.count < kQuad && block.across.count > block.along.count) {
    std::swap(block.along, block.across);
  }
  const CopyAxis& along = block.along;
  if (along.to == 1 && along.count >= kQuad) {
    if (along.from == 1) return sweep_widest<DenseStep>(block, along.count);
    if (along.from == 0) return sweep_widest<SplatStep>(block, along.count);
    if (along.from == 2) return sweep_widest<EvenStep>(block, along.count);
  }
  sweep<DenseStep<1>>(block);
}

template <bool kTargetAlong>
void copy_transposed(const CopyBlock& block) {
  using T = Transposing<kTargetAlong>;
  const CopyAxis& target = T::target_axis(block);
  const CopyAxis& source = T::source_axis(block);
  if (target.count >= kQuad && source.count >= kQuad) {
    return sweep_widest<T::template QuadStep>(block, target.count);
  }
  if (target.count >= kQuad && target.from == source.count) {
    if (source.count == 2)
      return sweep_widest<T::template Split<2>::template Step>(block, target.count);
    if (source.count == 3)
      return sweep_widest<T::template Split<3>::template Step>(block, target.count);
  }
  if (source.count >= kQuad && source.to == target.count) {
    if (target.count == 2)
      return sweep_widest<T::template Merge<2>::template Step>(block, source.count);
    if (target.count == 3)
      return sweep_widest<T::template Merge<3>::template Step>(block, source.count);
  }
  copy_rows(block);
}

void copy(const CopyBlock& block) {
  if (block.along.to == 1 && block.along.from != 1 && block.across.from == 1) {
    copy_transposed<true>(block);
  } else if (block.along.from == 1 && block.along.to != 1 && block.across.to == 1) {
    copy_transposed<false>(block);
  } else {
    copy_rows(block);
  }
}

}  // namespace

void (*const kCopy)(const CopyBlock&) = &copy;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
