#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// Independent sums that hide the latency of an addition.
constexpr int kChains = 4;

bool sum_rows(const SumRows& args) {
  // Zero times a finite number stays zero; anything else leaves a NaN here.
  Vec poison = zero();
  Index column = 0;
  for (; column + kChains * kLanes <= args.columns; column += kChains * kLanes) {
    Vec sums[kChains] = {zero(), zero(), zero(), zero()};
    for (Index row = 0; row < args.rows; ++row) {
      const float* const in = args.in + row * args.step + column;
      CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) {
        sums[v] = add(sums[v], load(in + v * kLanes));
      }
    }
    CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) {
      poison = mul_add(sums[v], zero(), poison);
      store(sums[v], args.out + column + v * kLanes);
    }
  }
  for (; column < args.columns; column += kLanes) {
    const Index width = args.columns - column < kLanes ? args.columns - column : kLanes;
    Vec sum = zero();
    for (Index row = 0; row < args.rows; ++row) {
      sum = add(sum, load_first(args.in + row * args.step + column, width));
    }
    poison = mul_add(sum, zero(), poison);
    store_first(sum, args.out + column, width);
  }
  return sum_lanes(poison) == 0;
}

float sum(const float* values, Index count) {
  Vec sums[kChains] = {zero(), zero(), zero(), zero()};
  Index i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) {
      sums[v] = add(sums[v], load(values + i + v * kLanes));
    }
  }
  for (; i + kLanes <= count; i += kLanes) sums[0] = add(sums[0], load(values + i));
  if (i < count) sums[1] = add(sums[1], load_first(values + i, count - i));
  return sum_lanes(add(add(sums[0], sums[1]), add(sums[2], sums[3])));
}

}  // namespace

bool (*const kSumRows)(const SumRows&) = &sum_rows;
float (*const kSum)(const float*, Index) = &sum;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
