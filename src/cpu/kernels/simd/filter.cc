#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

constexpr Index kStrip = kFilterVectors * kLanes;
// A longer filter has arithmetic enough to hide its inputs behind.
constexpr int kMemoryBoundTaps = 4;

template <int kTaps, int kStride>
HWY_INLINE void add_run(const float* in, Index in_step, const float* weights, Index weight_step,
                        Vec (&sums)[kFilterVectors][kFilterPixels]) {
  CLIFFLESS_UNROLL for (int v = 0; v < kFilterVectors; ++v) {
    Vec taps[kTaps];
    const float* weight = weights + v * kLanes;
    CLIFFLESS_UNROLL for (int t = 0; t < kTaps; ++t, advance(weight, weight_step)) {
      taps[t] = in_register(load(weight));
    }
    const float* pixel = in + v * kLanes;
    CLIFFLESS_UNROLL for (int i = 0; i < (kFilterPixels - 1) * kStride + kTaps;
                          ++i, advance(pixel, in_step)) {
      if (i % kStride >= kTaps) continue;
      const Vec value = in_register(load(pixel));
      // Each load hops between runs, which hides from the hardware that the strips are a stream.
      if (v * kLanes % kLineFloats == 0) __builtin_prefetch(pixel + kStrip);
      CLIFFLESS_UNROLL for (int p = 0; p < kFilterPixels; ++p) {
        const int t = i - p * kStride;
        if (t >= 0 && t < kTaps) sums[v][p] = mul_add(value, taps[t], sums[v][p]);
      }
    }
  }
}

// All strips of kFilterPixels pixels. Few values stay live here, so that none is spilled.
template <int kTaps, int kStride>
HWY_NOINLINE void filter_pixels(const Filter& args, const float* in, float* out, bool streams) {
  const float* weights = args.weights;
  for (Index column = 0; column < args.strips * kStrip; column += kStrip) {
    Vec sums[kFilterVectors][kFilterPixels];
    CLIFFLESS_UNROLL for (auto& vector : sums) {
      CLIFFLESS_UNROLL for (Vec& sum : vector) sum = zero();
    }
    for (const Run& run : args.runs) {
      add_run<kTaps, kStride>(in + column + run.a, args.in_step, weights + run.b, args.weight_step,
                              sums);
    }
    if (kTaps <= kMemoryBoundTaps && !args.runs.empty()) {
      // Only the last run reads memory that no earlier line has. Its next pixels go to L2.
      constexpr int kInputs = kFilterPixels * kStride;
      const float* next =
          in + column + args.runs.back().a + (kInputs + kTaps - kStride) * args.in_step;
      CLIFFLESS_UNROLL for (int i = 0; i < kInputs; ++i, advance(next, args.in_step)) {
        CLIFFLESS_UNROLL for (Index j = 0; j < kStrip; j += kLineFloats) {
          __builtin_prefetch(next + j, 0, 2);
        }
      }
    }
    weights += args.weight_strip;
    if (args.bias != nullptr) {
      CLIFFLESS_UNROLL for (int v = 0; v < kFilterVectors; ++v) {
        const Vec bias = load(args.bias + column + v * kLanes);
        CLIFFLESS_UNROLL for (Vec& sum : sums[v]) sum = add(sum, bias);
      }
    }
    const Index out_step = args.out_step;
    float* to = out + column;
    CLIFFLESS_UNROLL for (int p = 0; p < kFilterPixels; ++p, to += out_step) {
      // The stores hop between pixels too, and would wait for their lines.
      CLIFFLESS_UNROLL for (Index j = 0; j < kStrip; j += kLineFloats) {
        if (!streams) __builtin_prefetch(to + kFilterPixels * out_step + j, 0, 2);
      }
      CLIFFLESS_UNROLL for (int v = 0; v < kFilterVectors; ++v) {
        streams ? stream(sums[v][p], to + v * kLanes) : store(sums[v][p], to + v * kLanes);
      }
    }
  }
}

template <int... kTaps>
constexpr auto pixel_kernels(std::integer_sequence<int, kTaps...> /*taps*/) {
  return std::array{std::array{&filter_pixels<kTaps + 1, 1>, &filter_pixels<kTaps + 1, 2>}...};
}

void filter(const Filter& args) {
  static constexpr auto kKernels = pixel_kernels(std::make_integer_sequence<int, kMaxFilterTaps>());
  const auto kernel = kKernels[args.taps - 1][args.stride - 1];
  const bool streams = args.stream && kStrip % kLineFloats == 0 &&
                       args.out_step % kLineFloats == 0 &&
                       reinterpret_cast<std::uintptr_t>(args.out) % kLineBytes == 0;
  const Index fmas =
      std::ssize(args.runs) * args.taps * kFilterPixels * kFilterVectors * args.strips;
  const Index block = kFilterPixels * args.spacing;
  const Index in_pixel = args.stride * args.in_step / args.spacing;
  const Index out_pixel = args.out_step / args.spacing;
  for (Index next = 0; next < args.pixels; next += block) {
    // A ragged end overlaps the pixels before it.
    const Index first = std::min(next, args.pixels - block);
    const Index skipped = std::max<Index>(next - first - (block - args.spacing), 0);
    for (Index pixel = first + skipped; pixel < first + args.spacing; ++pixel) {
      if (args.prefetcher != nullptr) args.prefetcher->advance(fmas);
      kernel(args, args.in + pixel * in_pixel, args.out + pixel * out_pixel, streams);
    }
  }
  if (streams) hwy::FlushStream();
}

}  // namespace

void (*const kFilter)(const Filter&) = &filter;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
