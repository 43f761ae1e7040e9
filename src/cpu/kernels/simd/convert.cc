// Conversions need integer lanes, so they use Highway directly.

#include "cpu/kernels/convert.h"

#include <hwy/highway.h>

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using FloatTag = hn::ScalableTag<float>;
using WordTag = hn::RebindToSigned<FloatTag>;
using ShortTag = hn::Rebind<std::uint16_t, FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<WordTag>;
using Shorts = hn::Vec<ShortTag>;

constexpr Index kWidth = hn::MaxLanes(FloatTag());

HWY_INLINE Words words(std::int32_t value) { return hn::Set(WordTag(), value); }
HWY_INLINE Words bits_of(Floats value) { return hn::BitCast(WordTag(), value); }
HWY_INLINE Floats floats_of(Words bits) { return hn::BitCast(FloatTag(), bits); }

// Drops that many low bits of a positive number.
template <int kBits>
HWY_INLINE Words rounded(Words bits) {
  const Words odd = hn::And(hn::ShiftRight<kBits>(bits), words(1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(bits, odd), words((1 << (kBits - 1)) - 1)));
}

HWY_INLINE Shorts with_sign_of(Floats value, Words size, std::int32_t nan) {
  const auto is_nan = hn::Gt(bits_of(hn::Abs(value)), words(0x7f800000));
  const Words sign = hn::And(hn::ShiftRight<16>(bits_of(value)), words(0x8000));
  return hn::DemoteTo(ShortTag(), hn::Or(hn::IfThenElse(is_nan, words(nan), size), sign));
}

struct Brain {
  static HWY_INLINE Floats widen(Shorts bits) {
    return floats_of(hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), bits)));
  }
  static HWY_INLINE Shorts narrow(Floats value) {
    return with_sign_of(value, rounded<16>(bits_of(hn::Abs(value))), 0x7fc0);
  }
};

struct Half {
#if HWY_TARGET != HWY_SSSE3
  using HalfTag = hn::Rebind<hwy::float16_t, FloatTag>;

  static HWY_INLINE Floats widen(Shorts bits) {
    return hn::PromoteTo(FloatTag(), hn::BitCast(HalfTag(), bits));
  }
  static HWY_INLINE Shorts narrow(Floats value) {
    return hn::BitCast(ShortTag(), hn::DemoteTo(HalfTag(), value));
  }
#else  // Highway's emulation knows no infinity, and does not round.
  static constexpr std::int32_t kRebias = (127 - 15) << 23;

  static HWY_INLINE Floats widen(Shorts bits) {
    const Words all = hn::PromoteTo(WordTag(), bits);
    const Words size = hn::And(all, words(0x7fff));
    const Words bias =
        hn::IfThenElse(hn::Lt(size, words(0x7c00)), words(kRebias), words(2 * kRebias));
    const Floats tiny = hn::Mul(hn::ConvertTo(FloatTag(), size), hn::Set(FloatTag(), 0x1p-24f));
    const Words wide = hn::IfThenElse(hn::Lt(size, words(0x400)), bits_of(tiny),
                                      hn::Add(hn::ShiftLeft<13>(size), bias));
    return floats_of(hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(all, size))));
  }

  // Adding one half leaves a subnormal's rounded bits at the bottom.
  static HWY_INLINE Shorts narrow(Floats value) {
    const Floats size = hn::Abs(value);
    const Floats half = hn::Set(FloatTag(), 0.5f);
    const Words tiny = hn::Sub(bits_of(hn::Add(size, half)), bits_of(half));
    const Words usual = hn::Min(rounded<13>(hn::Sub(bits_of(size), words(kRebias))), words(0x7c00));
    const auto is_tiny = hn::Lt(bits_of(size), words(kRebias + (1 << 23)));
    return with_sign_of(value, hn::IfThenElse(is_tiny, tiny, usual), 0x7e00);
  }
#endif
};

template <class Type>
HWY_INLINE void convert_vector(const std::uint16_t* from, float* to) {
  hn::StoreU(Type::widen(hn::LoadU(ShortTag(), from)), FloatTag(), to);
}

template <class Type>
HWY_INLINE void convert_vector(const float* from, std::uint16_t* to) {
  hn::StoreU(Type::narrow(hn::LoadU(FloatTag(), from)), ShortTag(), to);
}

template <class Type, class From, class To>
void convert_rows(const Conversion args) {
  const CopyAxis along = args.along;
  const bool is_dense = along.from == 1 && along.to == 1 && along.count >= kWidth;
  for (Index row = 0; row < args.rows.count; ++row) {
    const From* const from = reinterpret_cast<const From*>(args.from) + row * args.rows.from;
    To* const to = reinterpret_cast<To*>(args.to) + row * args.rows.to;
    if (is_dense) {
      const Index last = along.count - kWidth;
      for (Index i = 0; i < last; i += kWidth) convert_vector<Type>(from + i, to + i);
      convert_vector<Type>(from + last, to + last);
      continue;
    }
    constexpr Index kPiece = 8 * kWidth;
    From given[kPiece] = {};
    To made[kPiece];
    for (Index first = 0; first < along.count; first += kPiece) {
      const Index count = std::min(kPiece, along.count - first);
      for (Index i = 0; i < count; ++i) given[i] = from[(first + i) * along.from];
      for (Index i = 0; i < count; i += kWidth) convert_vector<Type>(given + i, made + i);
      for (Index i = 0; i < count; ++i) to[(first + i) * along.to] = made[i];
    }
  }
}

template <class Type>
void convert_type(const Conversion& args) {
  args.widens ? convert_rows<Type, std::uint16_t, float>(args)
              : convert_rows<Type, float, std::uint16_t>(args);
}

void convert_any(const Conversion& args) {
  args.type == NumberType::kBfloat16 ? convert_type<Brain>(args) : convert_type<Half>(args);
}

}  // namespace

void (*const kConvert)(const Conversion&) = &convert_any;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
