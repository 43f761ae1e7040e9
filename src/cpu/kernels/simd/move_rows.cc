#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

template <bool kReads, bool kScales, bool kAdds>
void move(const MoveRows& args) {
  const Index rest = args.columns % kLanes;
  const Index whole = args.columns - rest;
  for (Index row = 0; row < args.rows; ++row) {
    const float* const from = kReads ? args.from[row] : nullptr;
    const float* const factors = kScales ? args.factors[row] : nullptr;
    float* const to = args.to[row];
    for (Index j = 0; j < whole; j += kLanes) {
      Vec value = kReads ? load(from + j) : zero();
      if constexpr (kScales) value = mul(value, load(factors + j));
      store(kAdds ? add(value, load(to + j)) : value, to + j);
    }
    if (rest == 0) continue;
    Vec value = kReads ? load_first(from + whole, rest) : zero();
    if constexpr (kScales) value = mul(value, load_first(factors + whole, rest));
    store_first(kAdds ? add(value, load_first(to + whole, rest)) : value, to + whole, rest);
  }
}

void move_rows(const MoveRows& args) {
  if (args.from.data == nullptr) {
    if (!args.accumulate) move<false, false, false>(args);
  } else if (args.factors.data == nullptr) {
    (args.accumulate ? move<true, false, true> : move<true, false, false>)(args);
  } else {
    (args.accumulate ? move<true, true, true> : move<true, true, false>)(args);
  }
}

}  // namespace

void (*const kMoveRows)(const MoveRows&) = &move_rows;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
