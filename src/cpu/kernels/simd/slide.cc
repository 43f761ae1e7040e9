#include "cpu/kernels/blocks.h"
#include "cpu/kernels/simd/finish_tile.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

template <int kTaps, int kRows>
HWY_INLINE void add_chains(const Slide& args, const float* image, const float* weights,
                           Vec (&sums)[kRows][1]) {
  const Index in_step = args.in_step;
  for (const Run& chain : args.chains[kTaps - 1]) {
    Vec taps[kTaps];
    CLIFFLESS_UNROLL for (int t = 0; t < kTaps; ++t) {
      taps[t] = splat(weights[chain.a + t * args.weight_step]);
    }
    const float* in = image + chain.b;
    CLIFFLESS_UNROLL for (int i = 0; i < kRows + kTaps - 1; ++i) {
      const Vec value = in_register(load(in));
      advance(in, in_step);
      CLIFFLESS_UNROLL for (int t = 0; t < kTaps; ++t) {
        if (i >= t && i - t < kRows) sums[i - t][0] = mul_add(taps[t], value, sums[i - t][0]);
      }
    }
  }
}

template <bool kIsWhole>
struct Place {
  HWY_INLINE Vec of_vector(const float* values, int /*v*/) const { return splat(*values); }
  HWY_INLINE Vec read(int r, int /*v*/) const {
    return kIsWhole ? load(out + r * step) : load_first(out + r * step, width);
  }
  HWY_INLINE void write(int r, const Vec (&sums)[1]) const {
    kIsWhole ? store(sums[0], out + r * step) : store_first(sums[0], out + r * step, width);
  }

  float* out;
  Index step;
  Index width;
};

template <int kRows>
void slide_rows(const Slide& args, Index row, Index terms) {
  for (Index column = 0; column < args.columns; column += kLanes) {
    if (args.prefetcher != nullptr) args.prefetcher->advance(terms * kRows);
    // Stores run down columns, where the hardware sees no stream: fetch the next rows' lines.
    if (column % kLineFloats == 0) {
      const float* next = args.out + (row + kRows) * args.out_step + column;
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r, advance(next, args.out_step))
          __builtin_prefetch(next);
    }
    Vec sums[kRows][1];
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) sums[r][0] = zero();
    const float* image = args.in + row * args.in_step + column;
    const float* weights = args.weights;
    for (Index channel = 0; channel < args.channels; ++channel) {
      add_chains<5>(args, image, weights, sums);
      add_chains<4>(args, image, weights, sums);
      add_chains<3>(args, image, weights, sums);
      add_chains<2>(args, image, weights, sums);
      add_chains<1>(args, image, weights, sums);
      image += args.in_channel;
      weights += args.weight_channel;
    }
    float* const out = args.out + row * args.out_step + column;
    if (const Index width = args.columns - column; width >= kLanes) {
      finish_tile(args.epilogue, Place<true>{out, args.out_step, width}, sums);
    } else {
      finish_tile(args.epilogue, Place<false>{out, args.out_step, width}, sums);
    }
  }
}

template <int... kRows>
constexpr auto row_kernels(std::integer_sequence<int, kRows...> /*rows*/) {
  return std::array{&slide_rows<kRows + 1>...};
}

void slide(const Slide& args) {
  static constexpr auto kKernels = row_kernels(std::make_integer_sequence<int, kMaxSlideRows>());
  Index taps = 0;
  for (int i = 0; i < kMaxChain; ++i) taps += (i + 1) * std::ssize(args.chains[i]);
  const EvenBlocks blocks(args.rows, kMaxSlideRows);
  for (Index block = 0, row = 0; block < blocks.count(); row += blocks.size_of(block++)) {
    kKernels[blocks.size_of(block) - 1](args, row, taps * args.channels);
  }
}

}  // namespace

void (*const kSlide)(const Slide&) = &slide;

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
