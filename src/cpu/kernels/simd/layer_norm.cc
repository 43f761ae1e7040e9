#include "cpu/kernels/layer_norm.h"

#include <cmath>

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// Sums go on in float64 after this many values, so that rounding stays small.
constexpr Index kPartFloats = 2048;
constexpr float kOnes[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

// One vector of columns, or the first few lanes of one. The other lanes read as zero.
template <bool kWhole>
struct Columns {
  Index at;
  Index count;

  HWY_INLINE Vec read(const float* row) const {
    return kWhole ? load(row + at) : load_first(row + at, count);
  }
  HWY_INLINE Vec read_or(const float* row, float otherwise) const {
    return row != nullptr ? read(row) : splat(otherwise);
  }
  HWY_INLINE Vec less(const float* row, Vec center) const {
    return sub(read(row), kWhole ? center : mul(center, load_first(kOnes, count)));
  }
  HWY_INLINE void write(Vec value, float* row) const {
    kWhole ? store(value, row + at) : store_first(value, row + at, count);
  }
};

template <class Visit>
HWY_INLINE void for_each_vector(Index width, const Visit& visit) {
  Index at = 0;
  for (; at + kLanes <= width; at += kLanes) visit(Columns<true>{at, kLanes});
  if (at < width) visit(Columns<false>{at, width - at});
}

struct Sums {
  Vec first;
  Vec second;
};

struct Means {
  float first;
  float second;
};

// The means over a row of what add_terms(columns, sums) adds.
template <class AddTerms>
HWY_INLINE Means means_of(Index width, const AddTerms& add_terms) {
  double first = 0;
  double second = 0;
  for (Index at = 0; at < width;) {
    const Index end = std::min(width, at + kPartFloats);
    Sums even{zero(), zero()};
    Sums odd = even;
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      add_terms(Columns<true>{at, kLanes}, even);
      add_terms(Columns<true>{at + kLanes, kLanes}, odd);
    }
    if (at + kLanes <= end) add_terms(Columns<true>{std::exchange(at, at + kLanes), kLanes}, even);
    if (at < end) add_terms(Columns<false>{at, end - at}, odd);
    at = end;
    first += sum_lanes(add(even.first, odd.first));
    second += sum_lanes(add(even.second, odd.second));
  }
  const double share = 1 / real(width);
  return {static_cast<float>(first * share), static_cast<float>(second * share)};
}

// Each loop over the rows ends in a long wait for a sum, which the next row's work can fill.
void forward(const LayerNormRows& given) {
  const LayerNormRows args = given;  // No store can change a copy.
  for (Index row = 0; row < args.rows; ++row) {
    const float* const in = args.in + row * args.in_step;
    // About the first value, so that a constant row gives exactly its bias.
    const Vec center = splat(in[0]);
    const auto add_terms = [&](auto columns, Sums& sums)
                               HWY_ATTR { sums.first = add(sums.first, columns.less(in, center)); };
    args.mean[row] = in[0] + means_of(args.width, add_terms).first;
  }
  for (Index row = 0; row < args.rows; ++row) {
    const float* const in = args.in + row * args.in_step;
    const Vec center = splat(args.mean[row]);
    const auto [error, square] = means_of(args.width, [&](auto columns, Sums& sums) HWY_ATTR {
      const Vec d = columns.less(in, center);
      sums = {add(sums.first, d), mul_add(d, d, sums.second)};
    });
    const float variance = std::max(square - error * error, 0.0f);
    args.mean[row] += error;
    args.inverse_deviation[row] = 1 / std::sqrt(variance + args.epsilon);
  }
  for (Index row = 0; row < args.rows; ++row) {
    const Vec center = splat(args.mean[row]);
    const Vec scale = splat(args.inverse_deviation[row]);
    for_each_vector(args.width, [&](auto columns) HWY_ATTR {
      const Vec normal = mul(columns.less(args.in + row * args.in_step, center), scale);
      columns.write(mul_add(normal, columns.read_or(args.weight, 1), columns.read_or(args.bias, 0)),
                    args.out + row * args.out_step);
    });
  }
}

// With n the normalised input, g = grad * weight, and averages over a row,
//   grad_input = inverse_deviation * (g - avg(g) - n * avg(g * n)).
void backward(const LayerNormRows& given) {
  const LayerNormRows args = given;
  for (Index row = 0; row < args.rows; ++row) {
    const float* const in = args.in + row * args.in_step;
    const float* const grad = args.grad + row * args.grad_step;
    const Vec center = splat(args.mean[row]);
    const Vec scale = splat(args.inverse_deviation[row]);
    const Means means = means_of(args.width, [&](auto columns, Sums& sums) HWY_ATTR {
      const Vec normal = mul(columns.less(in, center), scale);
      const Vec plain = columns.read(grad);
      const Vec g = mul(plain, columns.read_or(args.weight, 1));
      sums = {add(sums.first, g), mul_add(g, normal, sums.second)};
      if (args.weight_sums == nullptr) return;
      columns.write(mul_add(plain, normal, columns.read(args.weight_sums)), args.weight_sums);
      columns.write(add(plain, columns.read(args.bias_sums)), args.bias_sums);
    });
    if (args.out == nullptr) continue;
    const Vec shift = splat(-means.first);
    const Vec slope = mul(splat(means.second), scale);
    for_each_vector(args.width, [&](auto columns) HWY_ATTR {
      const Vec g = mul_add(columns.read(grad), columns.read_or(args.weight, 1), shift);
      columns.write(mul(neg_mul_add(columns.less(in, center), slope, g), scale),
                    args.out + row * args.out_step);
    });
  }
}

}  // namespace

const LayerNormKernels kLayerNorm{.forward = &forward, .backward = &backward};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
