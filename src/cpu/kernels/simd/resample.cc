#include "cpu/kernels/resample.h"

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

static_assert(kLanes <= LaneTaps::kMostLanes);

constexpr int kTogether = 4;  // Sums that share each load of a tap.

// An empty sum is +0.
HWY_INLINE Vec start_of_sum(Index terms) { return splat(terms > 0 ? -0.0f : 0.0f); }

template <bool kWhole>
HWY_INLINE Vec load_some(const float* from, Index count) {
  if constexpr (kWhole) return load(from);
  return load_first(from, count);
}

template <int kVectors, bool kWhole = true>
HWY_INLINE void blend_vectors(const BlendRows& args, Range terms, const float* from, float* to) {
  Vec sums[kVectors];
  CLIFFLESS_UNROLL for (Vec& sum : sums) sum = start_of_sum(terms.size());
  for (Index term = terms.begin; term < terms.end; ++term) {
    const float* const row = from + args.taps[term].source * args.from_step;
    const Vec weight = splat(args.taps[term].weight);
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[v] = mul_add(load_some<kWhole>(row + v * kLanes, args.length), weight, sums[v]);
    }
  }
  if constexpr (!kWhole) return store_first(sums[0], to, args.length);
  CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[v], to + v * kLanes);
}

void blend_rows(const BlendRows& given) {
  const BlendRows args = given;  // No store can change a copy.
  for (Index repeat = 0; repeat < args.repeats.count; ++repeat) {
    const float* const from = args.from + repeat * args.repeats.from;
    for (Index position = 0; position < args.positions; ++position) {
      const Range terms{args.starts[position], args.starts[position + 1]};
      float* const to = args.to + repeat * args.repeats.to + position * args.to_step;
      if (args.length < kLanes) {
        blend_vectors<1, false>(args, terms, from, to);
        continue;
      }
      Index j = 0;
      for (; j + kTogether * kLanes <= args.length; j += kTogether * kLanes) {
        blend_vectors<kTogether>(args, terms, from + j, to + j);
      }
      for (; j < args.length; j += kLanes) {
        const Index at = std::min(j, args.length - kLanes);
        blend_vectors<1>(args, terms, from + at, to + at);
      }
    }
  }
}

template <int kRows, bool kWhole>
HWY_INLINE void blend_lanes(const BlendColumns& args, Index repeat) {
  const float* const from = args.from + repeat * args.repeats.from;
  float* const to = args.to + repeat * args.repeats.to;
  const Index* start = args.starts;
  for (Index j = 0; j < args.positions; j += kLanes, ++start) {
    Vec sums[kRows];
    CLIFFLESS_UNROLL for (Vec& sum : sums) sum = start_of_sum(start[1] - start[0]);
    for (const LaneTaps* tap = args.taps + start[0]; tap < args.taps + start[1]; ++tap) {
      const Vec weights = load(tap->weights);
      const Vec used = load(tap->used);
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec near = load_some<kWhole>(from + r * args.repeats.from + tap->first, args.sources);
        sums[r] = mul_add(zero_where_zero(used, permute(near, tap->sources)), weights, sums[r]);
      }
    }
    if (j + kLanes <= args.positions) {
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) store(sums[r], to + r * args.repeats.to + j);
    } else {
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        store_first(sums[r], to + r * args.repeats.to + j, args.positions - j);
      }
    }
  }
}

template <bool kWhole>
void blend_all_lanes(const BlendColumns args) {
  Index repeat = 0;
  for (; repeat + kTogether <= args.repeats.count; repeat += kTogether) {
    blend_lanes<kTogether, kWhole>(args, repeat);
  }
  for (; repeat < args.repeats.count; ++repeat) blend_lanes<1, kWhole>(args, repeat);
}

void blend_columns(const BlendColumns& args) {
  args.sources >= kLanes ? blend_all_lanes<true>(args) : blend_all_lanes<false>(args);
}

}  // namespace

const ResampleKernels kResample{.rows = &blend_rows, .columns = &blend_columns};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
