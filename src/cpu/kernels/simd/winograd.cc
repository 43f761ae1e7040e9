// Toom-Cook transforms on four points (0, ±1, ∞) or six (0, ±5/8, ±3/2, ∞). The six halve the
// rounding error of the usual 0, ±1, ±2, and their powers are exact in float32.

#include <bit>

#include "cpu/kernels/simd/finish_tile.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// The positive point of each ± pair. Points are stored as 0, +first, −first, (+second, −second,) ∞.
constexpr double node(int points, int pair) { return points == 4 ? 1 : pair == 0 ? 0.625 : 1.5; }

constexpr double power(double base, int exponent) {
  return exponent == 0 ? 1 : base * power(base, exponent - 1);
}

// 1 / Π (point − other point), which one of the three transforms of a product must carry.
constexpr double zero_scale(int points) {
  return points == 4 ? -1 : 1 / power(node(6, 0) * node(6, 1), 2);
}
constexpr double pair_scale(int points, int pair) {
  const double square = power(node(points, pair), 2);
  return points == 4 ? 0.5 : 0.5 / (square * (square - power(node(6, 1 - pair), 2)));
}

HWY_INLINE Vec constant(double value) { return splat(static_cast<float>(value)); }
HWY_INLINE Vec times(double factor, Vec value) {
  return factor == 1 ? value : mul(constant(factor), value);
}

template <int kPoints>
struct InputRule {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kPoints;

  static HWY_INLINE void apply(const Vec (&in)[kIn], Vec (&out)[kOut]) {
    if constexpr (kPoints == 4) {
      out[0] = sub(in[2], in[0]);
      out[1] = add(in[2], in[1]);
      out[2] = sub(in[2], in[1]);
      out[3] = sub(in[3], in[1]);
    } else {
      const Vec product = constant(power(node(6, 0) * node(6, 1), 2));
      const Vec sum = constant(power(node(6, 0), 2) + power(node(6, 1), 2));
      out[0] = mul_add(product, in[0], neg_mul_add(sum, in[2], in[4]));
      out[5] = mul_add(product, in[1], neg_mul_add(sum, in[3], in[5]));
      CLIFFLESS_UNROLL for (int pair = 0; pair < 2; ++pair) {
        const Vec other = constant(power(node(6, 1 - pair), 2));
        const Vec even = neg_mul_add(other, in[2], in[4]);
        const Vec odd = neg_mul_add(other, in[1], in[3]);
        out[1 + 2 * pair] = mul_add(constant(node(6, pair)), odd, even);
        out[2 + 2 * pair] = neg_mul_add(constant(node(6, pair)), odd, even);
      }
    }
  }
};

// Evaluates a polynomial of kTerms coefficients at the points.
template <int kPoints, int kTerms, bool kScaled>
struct EvaluateRule {
  static constexpr int kIn = kTerms;
  static constexpr int kOut = kPoints;

  static HWY_INLINE void apply(const Vec (&in)[kIn], Vec (&out)[kOut]) {
    out[0] = times(kScaled ? zero_scale(kPoints) : 1, in[0]);
    out[kPoints - 1] = in[kTerms - 1];
    CLIFFLESS_UNROLL for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      const double scale = kScaled ? pair_scale(kPoints, pair) : 1;
      const double point = node(kPoints, pair);
      Vec even = times(scale, in[0]);
      Vec odd = in[1];
      CLIFFLESS_UNROLL for (int k = 2; k < kTerms; ++k) {
        if (k % 2 == 0) {
          even = mul_add(constant(scale * power(point, k)), in[k], even);
        } else {
          odd = mul_add(constant(power(point, k - 1)), in[k], odd);
        }
      }
      out[1 + 2 * pair] = mul_add(constant(scale * point), odd, even);
      out[2 + 2 * pair] = neg_mul_add(constant(scale * point), odd, even);
    }
  }
};

// The transpose of EvaluateRule.
template <int kPoints, int kTerms, bool kScaled>
struct GatherRule {
  static constexpr int kIn = kPoints;
  static constexpr int kOut = kTerms;

  static HWY_INLINE void apply(const Vec (&in)[kIn], Vec (&out)[kOut]) {
    out[0] = times(kScaled ? zero_scale(kPoints) : 1, in[0]);
    out[kTerms - 1] = in[kPoints - 1];
    CLIFFLESS_UNROLL for (int pair = 0; pair < kPoints / 2 - 1; ++pair) {
      const double scale = kScaled ? pair_scale(kPoints, pair) : 1;
      const Vec even = add(in[1 + 2 * pair], in[2 + 2 * pair]);
      const Vec odd = sub(in[1 + 2 * pair], in[2 + 2 * pair]);
      CLIFFLESS_UNROLL for (int k = 0; k < kTerms; ++k) {
        const double factor = scale * power(node(kPoints, pair), k);
        const Vec term = k % 2 == 0 ? even : odd;
        if (pair == 0 && k > 0 && k < kTerms - 1) {
          out[k] = times(factor, term);
        } else {
          out[k] = factor == 1 ? add(term, out[k]) : mul_add(constant(factor), term, out[k]);
        }
      }
    }
  }
};

constexpr bool has(unsigned mask, int i) { return (mask >> i & 1) != 0; }

constexpr bool is_whole(const WinogradTile& tile, int size) {
  const unsigned all = (1U << size) - 1;
  return (tile.rows & tile.columns & all) == all;
}

// The offset of the vector at `channel`; a ragged last one overlaps the one before.
HWY_INLINE Index vector_at(Index channels, Index channel) {
  return channel + kLanes <= channels ? channel : channels - kLanes;
}

template <class Rule, bool kPeaks, bool kWhole>
HWY_INLINE void tile_to_points(const WinogradTransform& args, const WinogradTile tile,
                               float* points) {
  const Index column_step = args.column_step;
  const Index point_step = args.point_step * Rule::kOut;
  for (Index channel = 0; channel < args.channels; channel += kLanes) {
    const Index at = vector_at(args.channels, channel);
    Vec halfway[Rule::kOut][Rule::kIn];
    Vec peak = zero();
    for (int i = 0; i < Rule::kIn; ++i) {
      Vec in[Rule::kIn];
      Vec out[Rule::kOut];
      const unsigned present = has(tile.rows, i) ? tile.columns : 0;
      const float* from = args.from + tile.offset + i * args.row_step + at;
      CLIFFLESS_UNROLL for (int j = 0; j < Rule::kIn; ++j) {
        in[j] = kWhole || has(present, j) ? load(from) : zero();
        advance(from, column_step);
      }
      if constexpr (kPeaks) {
        // A row's own chain keeps the latency out of the loop over rows.
        Vec row_peak = magnitude(in[0]);
        CLIFFLESS_UNROLL for (int j = 1; j < Rule::kIn; ++j) {
          row_peak = larger_magnitude(row_peak, in[j]);
        }
        peak = at_least(peak, row_peak);
      }
      Rule::apply(in, out);
      CLIFFLESS_UNROLL for (int j = 0; j < Rule::kOut; ++j) halfway[j][i] = out[j];
    }
    if constexpr (kPeaks) store(peak, points + Rule::kOut * point_step + at);
    for (int j = 0; j < Rule::kOut; ++j) {
      Vec out[Rule::kOut];
      Rule::apply(halfway[j], out);
      float* to = points + j * args.point_step + at;
      CLIFFLESS_UNROLL for (int i = 0; i < Rule::kOut; ++i) {
        store(out[i], to);
        advance(to, point_step);
      }
    }
  }
}

template <class Rule, bool kPeaks>
void to_points(const WinogradTransform& shared_args) {
  const WinogradTransform args = shared_args;  // A copy cannot alias the stores.
  float* points = args.to;
  for (const WinogradTile& tile : args.tiles) {
    if (is_whole(tile, Rule::kIn)) {
      tile_to_points<Rule, kPeaks, true>(args, tile, points);
    } else {
      tile_to_points<Rule, kPeaks, false>(args, tile, points);
    }
    points += args.tile_step;
  }
}

// One row of a tile, with a vector for each pixel.
template <bool kWhole>
struct Place {
  HWY_INLINE Vec of_vector(const float* values, int /*j*/) const { return load(values + channel); }
  template <int kPixels>
  HWY_INLINE void write(int /*r*/, const Vec (&sums)[kPixels]) const {
    float* to = row;
    CLIFFLESS_UNROLL for (int j = 0; j < kPixels; ++j, advance(to, step)) {
      if (kWhole || has(columns, j)) store(sums[j], to);
    }
  }

  Index channel;
  float* row;
  Index step;
  unsigned columns;
};

// Returns zeros if all sums are finite before their epilogue.
template <class Rule, bool kWhole>
HWY_INLINE Vec tile_from_points(const WinogradTransform& args, const WinogradTile tile,
                                const float* points) {
  const Index column_step = args.column_step;
  const Index point_step = args.point_step * Rule::kIn;
  Vec poison = zero();
  for (Index channel = 0; channel < args.channels; channel += kLanes) {
    const Index at = vector_at(args.channels, channel);
    Vec halfway[Rule::kOut][Rule::kIn];
    for (int j = 0; j < Rule::kIn; ++j) {
      Vec in[Rule::kIn];
      Vec out[Rule::kOut];
      const float* from = points + j * args.point_step + at;
      CLIFFLESS_UNROLL for (int i = 0; i < Rule::kIn; ++i) {
        in[i] = load(from);
        advance(from, point_step);
      }
      Rule::apply(in, out);
      CLIFFLESS_UNROLL for (int i = 0; i < Rule::kOut; ++i) halfway[i][j] = out[i];
    }
    for (int i = 0; i < Rule::kOut; ++i) {
      if (!kWhole && !has(tile.rows, i)) continue;
      Vec out[1][Rule::kOut];
      Rule::apply(halfway[i], out[0]);
      Vec total = out[0][0];
      CLIFFLESS_UNROLL for (int j = 1; j < Rule::kOut; ++j) total = add(total, out[0][j]);
      poison = mul_add(total, zero(), poison);
      float* const row = args.to + tile.offset + i * args.row_step + at;
      finish_tile(args.epilogue, Place<kWhole>{at, row, column_step, tile.columns}, out);
    }
  }
  return poison;
}

template <class Rule>
bool from_points(const WinogradTransform& shared_args) {
  const WinogradTransform args = shared_args;  // A copy cannot alias the stores.
  const float* points = args.from;
  Vec poison = zero();
  for (const WinogradTile& tile : args.tiles) {
    poison =
        add(poison, is_whole(tile, Rule::kOut) ? tile_from_points<Rule, true>(args, tile, points)
                                               : tile_from_points<Rule, false>(args, tile, points));
    points += args.tile_step;
  }
  return sum_lanes(poison) == 0;
}

HWY_INLINE Vec raise_to_row(Vec peak, const float* row, Index channels) {
  for (Index channel = 0; channel < channels; channel += kLanes) {
    peak = at_least(peak, load(row + vector_at(channels, channel)));
  }
  return peak;
}

// Whether a channel of one pixel of an output tile's input exceeds `least`, in any slice.
HWY_INLINE bool exceeds(const FaintSearch& args, Index tile, int pixel, Vec least) {
  const WinogradTransform& input = args.input;
  const int i = pixel / kPixelRowBits;
  const int j = pixel % kPixelRowBits;
  for (Index slice = 0; slice < args.slices; ++slice) {
    const WinogradTile& square = input.tiles[tile + slice * args.slice_tiles];
    if (!has(square.rows, i) || !has(square.columns, j)) continue;
    const float* const from =
        input.from + square.offset + i * input.row_step + j * input.column_step;
    for (Index channel = 0; channel < input.channels; channel += kLanes) {
      const Vec value = load(from + vector_at(input.channels, channel));
      if (any_greater(magnitude(value), least)) return true;
    }
  }
  return false;
}

// Those of `outputs` in whose field nothing exceeds `least`. The last pixel of a field lies in the
// most other fields, so on ordinary data at most four vectors are read.
template <int kTaps>
HWY_INLINE PixelSet fields_within(const FaintSearch& args, Index tile, PixelSet outputs,
                                  Vec least) {
  constexpr unsigned kSpan = (1U << kTaps) - 1;
  constexpr PixelSet kField = pixels_in({0, kSpan, kSpan});
  constexpr int kLastTap = (kTaps - 1) * (kPixelRowBits + 1);
  PixelSet within = 0;
  PixelSet unread = ~PixelSet{0};
  while (outputs != 0) {
    const int output = std::countr_zero(outputs);
    const PixelSet left = kField << output & unread;
    if (left == 0) {
      within |= PixelSet{1} << output;
      outputs &= outputs - 1;
      continue;
    }
    const int pixel = std::bit_width(left) - 1;
    unread ^= PixelSet{1} << pixel;
    if (exceeds(args, tile, pixel, least)) {
      // What wraps round to the row above lands beyond its outputs.
      outputs &= ~(pixel >= kLastTap ? kField << (pixel - kLastTap) : kField >> (kLastTap - pixel));
    }
  }
  return within;
}

template <int kOutputs, int kTaps>
bool find_faint(const FaintSearch& args) {
  constexpr Index kPoints = kOutputs + kTaps - 1;
  static_assert(kPoints <= kPixelRowBits);
  const WinogradTransform& input = args.input;
  const float* const peaks = input.to + kPoints * kPoints * input.point_step;
  PixelSet any = 0;
  for (Index tile = 0; tile < std::ssize(args.outputs); ++tile) {
    Vec lanes = zero();
    for (Index slice = 0; slice < args.slices; ++slice) {
      const Index row = (tile + slice * args.slice_tiles) * input.tile_step;
      lanes = raise_to_row(lanes, peaks + row, input.channels);
    }
    FaintOutputs faint;
    if (const float peak = largest_lane(lanes); peak != 0) {
      const Vec least = splat(peak * args.least_share);
      faint.all = fields_within<kTaps>(args, tile, pixels_in(args.outputs[tile]), least);
      faint.zero = fields_within<kTaps>(args, tile, faint.all, zero());
    }
    args.faint[tile] = faint;
    any |= faint.all;
  }
  return any != 0;
}

void raise_peak_products(const PeakProducts& args) {
  for (Index tile = 0; tile < args.tiles; ++tile) {
    const auto raise = [tile](const PeakProducts::Side& side,
                              const PeakProducts::Side& other) HWY_ATTR {
      const Vec factor = splat(
          largest_lane(raise_to_row(zero(), other.peaks + tile * other.step, other.channels)));
      for (Index channel = 0; channel < side.channels; channel += kLanes) {
        const Index at = vector_at(side.channels, channel);
        const Vec product = mul(load(side.peaks + tile * side.step + at), factor);
        store(at_least(load(side.largest + at), product), side.largest + at);
      }
    };
    raise(args.input, args.grad);
    raise(args.grad, args.input);
  }
}

template <int kOutputs, int kTaps>
constexpr WinogradKernels winograd() {
  constexpr int kPoints = kOutputs + kTaps - 1;
  return {.outputs = kOutputs,
          .taps = kTaps,
          .input = &to_points<InputRule<kPoints>, true>,
          .grad_output = &to_points<EvaluateRule<kPoints, kOutputs, false>, true>,
          .weight = &to_points<EvaluateRule<kPoints, kTaps, true>, false>,
          .output = &from_points<GatherRule<kPoints, kOutputs, false>>,
          .grad_weight = &from_points<GatherRule<kPoints, kTaps, true>>,
          .find_faint = &find_faint<kOutputs, kTaps>,
          .raise_peak_products = &raise_peak_products};
}

}  // namespace

constinit const std::array<WinogradKernels, 4> kWinograd = {winograd<4, 3>(), winograd<2, 3>(),
                                                            winograd<3, 4>(), winograd<2, 5>()};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
