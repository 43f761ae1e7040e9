// The generator needs integer lanes, so this file uses Highway directly.

#include "cpu/kernels/dropout.h"

#include <hwy/highway.h>

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::ScalableTag<std::uint32_t>;
using Words = hn::Vec<WordTag>;

constexpr Index kWidth = hn::MaxLanes(WordTag());
constexpr Index kWordBits = 32;
constexpr int kChains = 2;  // Independent counters that hide the latency of a multiplication.
constexpr Index kBatchWords = kChains * kWidth;
constexpr Index kBatch = kBatchWords * kWordBits;
static_assert(kDropoutBlock % kBatch == 0);

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
constexpr int kRounds = 10;
constexpr std::uint32_t kMultipliers[] = {0xD2511F53, 0xCD9E8D57};
constexpr std::uint32_t kKeySteps[] = {0x9E3779B9, 0xBB67AE85};

struct Product {
  Words high;
  Words low;
};

HWY_INLINE Product multiply(Words words, std::uint32_t factor) {
  const WordTag tag;
  const Words even = hn::BitCast(tag, hn::MulEven(words, hn::Set(tag, factor)));
  const Words odd = hn::BitCast(tag, hn::MulEven(hn::Shuffle2301(words), hn::Set(tag, factor)));
  return {hn::OddEven(odd, hn::Shuffle2301(even)), hn::OddEven(hn::Shuffle2301(odd), even)};
}

HWY_INLINE void philox(Words (&blocks)[kChains][4], std::uint64_t seed) {
  auto key0 = static_cast<std::uint32_t>(seed);
  auto key1 = static_cast<std::uint32_t>(seed >> 32);
  CLIFFLESS_UNROLL for (int round = 0; round < kRounds; ++round) {
    CLIFFLESS_UNROLL for (auto& block : blocks) {
      const Product first = multiply(block[0], kMultipliers[0]);
      const Product second = multiply(block[2], kMultipliers[1]);
      block[0] = hn::Xor(second.high, hn::Xor(block[1], hn::Set(WordTag(), key0)));
      block[1] = second.low;
      block[2] = hn::Xor(first.high, hn::Xor(block[3], hn::Set(WordTag(), key1)));
      block[3] = first.low;
    }
    key0 += kKeySteps[0];
    key1 += kKeySteps[1];
  }
}

// Sets a bit for each element to drop, in the batch that starts at element `first`.
HWY_INLINE void draw(const Dropout& args, Index first, std::uint32_t* bits) {
  const WordTag tag;
  const Index word = first / kWordBits;
  Words below[kChains];  // u is known to lie below the threshold.
  Words tied[kChains];   // The digits so far are the threshold's.
  CLIFFLESS_UNROLL for (int c = 0; c < kChains; ++c) {
    below[c] = hn::Zero(tag);
    tied[c] = hn::Not(below[c]);
  }
  std::uint64_t digits = args.threshold;
  for (std::uint32_t level = 0; digits != 0; ++level) {
    Words blocks[kChains][4];
    CLIFFLESS_UNROLL for (int c = 0; c < kChains; ++c) {
      blocks[c][0] = hn::Iota(tag, static_cast<std::uint32_t>(word + c * kWidth));
      blocks[c][1] = hn::Set(tag, static_cast<std::uint32_t>(word >> 32));
      blocks[c][2] = hn::Set(tag, level);
      blocks[c][3] = hn::Zero(tag);
    }
    philox(blocks, args.seed);
    CLIFFLESS_UNROLL for (int i = 0; i < 4; ++i, digits <<= 1) {
      const Words digit = hn::Set(tag, -static_cast<std::uint32_t>(digits >> 63));
      CLIFFLESS_UNROLL for (int c = 0; c < kChains; ++c) {
        const Words settled = hn::And(tied[c], hn::Xor(blocks[c][i], digit));
        below[c] = hn::Or(below[c], hn::And(settled, digit));
        tied[c] = hn::Xor(tied[c], settled);
      }
    }
    if (hn::AllTrue(tag, hn::Eq(hn::Or(tied[0], tied[1]), hn::Zero(tag)))) break;
  }
  CLIFFLESS_UNROLL for (int c = 0; c < kChains; ++c) hn::StoreU(below[c], tag, bits + c * kWidth);
}

template <bool kStream>
HWY_INLINE void apply(const std::uint32_t* bits, Index words, float scale, const float* in,
                      float* out) {
  const FloatTag tag;
  const Words lane_bits = hn::Shl(hn::Set(WordTag(), 1), hn::Iota(WordTag(), 0));
  for (Index word = 0; word < words; ++word, in += kWordBits, out += kWordBits) {
    // The next batch arrives while its digits are drawn.
    hwy::Prefetch(in + kBatch);
    hwy::Prefetch(in + kBatch + kLineFloats);
    Words rest = hn::Set(WordTag(), bits[word]);
    CLIFFLESS_UNROLL for (Index i = 0; i < kWordBits; i += kWidth) {
      const auto is_dropped = hn::RebindMask(tag, hn::TestBit(rest, lane_bits));
      const auto factor = hn::IfThenZeroElse(is_dropped, hn::Set(tag, scale));
      const auto value = hn::Mul(hn::LoadU(tag, in + i), factor);
      kStream ? hn::Stream(value, tag, out + i) : hn::StoreU(value, tag, out + i);
      rest = hn::ShiftRight<kWidth>(rest);
    }
  }
}

void drop(const Dropout& args) {
  for (Index at = 0; at < args.count; at += kBatch) {
    std::uint32_t bits[kBatchWords];
    draw(args, args.first + at, bits);
    const Index count = std::min(kBatch, args.count - at);
    const Index words = count / kWordBits;
    if (args.stream) {
      apply<true>(bits, words, args.scale, args.in + at, args.out + at);
    } else {
      apply<false>(bits, words, args.scale, args.in + at, args.out + at);
    }
    for (Index i = words * kWordBits; i < count; ++i) {
      const bool is_dropped = (bits[words] >> (i % kWordBits) & 1) != 0;
      args.out[at + i] = args.in[at + i] * (is_dropped ? 0 : args.scale);
    }
  }
  if (args.stream) hwy::FlushStream();
}

}  // namespace

const DropoutKernels kDropout{.drop = &drop};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
