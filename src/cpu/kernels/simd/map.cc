// The functions are long chains of dependent steps. Only interleaving several vectors' chains
// keeps the arithmetic units busy, which GCC does not do on x86 unless asked.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure", "fp-contract=off", "no-tree-vectorize")
#endif

#include "cpu/kernels/map.h"

#include "cpu/kernels/simd/functions.h"
#include "cpu/kernels/simd/target.h"
#include "problem/map.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

constexpr int kChains = 4;

template <MapFunction kFunction>
HWY_INLINE Vec evaluate(Vec a, Vec b, Vec alpha, Vec beta) {
  switch (kFunction) {
    case MapFunction::kCopy:
      return a;
    case MapFunction::kAdd:
      return add(a, b);
    case MapFunction::kSubtract:
      return sub(a, b);
    case MapFunction::kDivide:
      return div(a, b);
    case MapFunction::kSqrt:
      return root(a);
    case MapFunction::kClamp:
      return between(a, alpha, beta);
    case MapFunction::kClampGrad:
      return where_less(alpha, a, where_less(a, beta, b, zero()), zero());
    case MapFunction::kLeakyRelu:
      return leaky(a, alpha);
    case MapFunction::kLeakyReluGrad:
      return where_less(zero(), a, b, mul(b, alpha));
    case MapFunction::kElu:
      return elu(a, alpha);
    case MapFunction::kHardSigmoid:
      return between(mul_add(a, alpha, beta), zero(), splat(1));
    case MapFunction::kHardSwish:
      return hard_swish(a);
    case MapFunction::kHardSwishGrad:
      return mul(hard_swish_slope(a), b);
    case MapFunction::kSigmoid:
      return sigmoid(a);
    case MapFunction::kTanh:
      return tanh(a);
    case MapFunction::kErf:
      return erf(a);
    case MapFunction::kPrelu:
      return leaky(a, b);
    case MapFunction::kMultiply:
      return mul(a, b);
    case MapFunction::kSilu:
      return silu(a);
    case MapFunction::kSiluGrad:
      return mul(silu_slope(a), b);
    case MapFunction::kGelu:
      return gelu(a);
    case MapFunction::kGeluGrad:
      return mul(gelu_slope(a), b);
    case MapFunction::kGeluTanh:
      return gelu_tanh(a);
    case MapFunction::kGeluTanhGrad:
      return mul(gelu_tanh_slope(a), b);
    case MapFunction::kMish:
      return mish(a);
    case MapFunction::kMishGrad:
      return mul(mish_slope(a), b);
    case MapFunction::kPreluSlope:
      return where_less(zero(), a, splat(1), b);
    case MapFunction::kPreluWeightGrad:
      return where_less(zero(), a, zero(), mul(a, b));
  }
  __builtin_unreachable();
}

// One row of an operand. A broadcast value is read from a vector of copies.
class Reader {
 public:
  HWY_INLINE Reader(const MapOperand& operand, Index row, float* copies)
      : at_(operand.data + row * operand.row_step), step_(operand.column_step * kLanes) {
    if (step_ != 0) return;
    store(splat(*at_), copies);
    at_ = copies;
  }

  HWY_INLINE Vec next() { return load(std::exchange(at_, at_ + step_)); }
  HWY_INLINE Vec last(Index count) const { return load_first(at_, count); }

 private:
  const float* at_;
  Index step_;
};

template <MapFunction kFunction>
void map_rows(const MapRows args) {
  float copies[2][kLanes];
  const Vec alpha = splat(args.alpha);
  const Vec beta = splat(args.beta);
  for (Index row = 0; row < args.rows; ++row) {
    Reader a(args.a, row, copies[0]);
    Reader b(args.b, row, copies[1]);
    float* out = args.out + row * args.out_step;
    Index left = args.columns;
    for (; left >= kChains * kLanes; left -= kChains * kLanes, out += kChains * kLanes) {
      Vec values[kChains];
      CLIFFLESS_UNROLL for (Vec& value : values) value =
          evaluate<kFunction>(a.next(), b.next(), alpha, beta);
      CLIFFLESS_UNROLL for (int v = 0; v < kChains; ++v) store(values[v], out + v * kLanes);
    }
    for (; left >= kLanes; left -= kLanes, out += kLanes) {
      store(evaluate<kFunction>(a.next(), b.next(), alpha, beta), out);
    }
    if (left > 0)
      store_first(evaluate<kFunction>(a.last(left), b.last(left), alpha, beta), out, left);
  }
}

template <int... kFunctions>
constexpr auto list_kernels(std::integer_sequence<int, kFunctions...> /*functions*/) {
  return std::array{&map_rows<static_cast<MapFunction>(kFunctions)>...};
}

constexpr auto kKernels = list_kernels(
    std::make_integer_sequence<int, static_cast<int>(MapFunction::kPreluWeightGrad) + 1>());

void map(const MapRows& given) {
  MapRows args = given;
  const auto has_no_gaps = [&](const MapOperand& operand) {
    return operand.row_step == operand.column_step * args.columns;
  };
  if (has_no_gaps(args.a) && has_no_gaps(args.b) && args.out_step == args.columns) {
    args.columns *= std::exchange(args.rows, 1);
  }
  kKernels[static_cast<std::size_t>(args.function)](args);
}

}  // namespace

void (*const kMap)(const MapRows&) = &map;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
