#include "cpu/kernels/band.h"

#include <type_traits>

#include "cpu/kernels/simd/finish_tile.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// The outputs of one strip of one pixel, or their gradients.
using Rows = Vec[kBandRows][kBandVectors];
using LaneList = std::array<std::int32_t, kLanes>;

template <class Source>
constexpr LaneList lane_list(const Source& source) {
  LaneList lanes{};
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = source(lane);
  return lanes;
}

constexpr LaneList kLowerTwice = lane_list([](int lane) { return lane / 2; });
constexpr LaneList kUpperTwice = lane_list([](int lane) { return (lane + int{kLanes}) / 2; });

// Moves each lane down by one within its group. The narrow shuffles are much the quickest.
HWY_INLINE void rotate_rows(Rows& rows, int turns, const LaneList& rotation) {
  if (turns == 2) {
    CLIFFLESS_UNROLL for (auto& row : rows) {
      CLIFFLESS_UNROLL for (Vec& vector : row) vector = rotate_twos(vector);
    }
  } else if (turns == 4) {
    CLIFFLESS_UNROLL for (auto& row : rows) {
      CLIFFLESS_UNROLL for (Vec& vector : row) vector = rotate_fours(vector);
    }
  } else {
    CLIFFLESS_UNROLL for (auto& row : rows) {
      CLIFFLESS_UNROLL for (Vec& vector : row) vector = permute(vector, rotation.data());
    }
  }
}

HWY_INLINE void load_rows(const Band& band, const float* from, Rows& rows) {
  CLIFFLESS_UNROLL for (int r = 0; r < kBandRows; ++r, advance(from, band.out_row)) {
    auto& [first, second] = rows[r];
    if (r >= band.rows) {
      first = second = zero();
    } else if (band.group.in == band.group.out) {
      first = load(from);
      second = load(from + kLanes);
    } else if (band.group.in == 1) {
      first = evens(load(from), load(from + kLanes));
      second = odds(load(from), load(from + kLanes));
    } else {
      first = permute(load(from), kLowerTwice.data());
      second = permute(load(from), kUpperTwice.data());
    }
  }
}

HWY_INLINE void fetch_rows(const float* strip, Index step, int rows) {
  for (; rows > 0; --rows, advance(strip, step)) {
    CLIFFLESS_UNROLL for (Index at = 0; at < kBandVectors * kLanes; at += kLineFloats) {
      __builtin_prefetch(strip + at, 0, 2);
    }
  }
}

// With `kIsZipped`, a row's two vectors hold its even and its odd channels.
template <bool kIsZipped>
struct Place {
  HWY_INLINE Vec of_vector(const float* values, int v) const {
    if constexpr (!kIsZipped) return load(values + channel + v * kLanes);
    const Vec low = load(values + channel);
    const Vec high = load(values + channel + kLanes);
    return v == 0 ? evens(low, high) : odds(low, high);
  }
  template <int kVectors>
  HWY_INLINE void write(int r, const Vec (&sums)[kVectors]) const {
    if (r >= rows) return;
    if constexpr (kIsZipped) {
      store_zipped(sums[0], sums[1], next);
    } else {
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) store(sums[v], next + v * kLanes);
    }
    advance(next, step);
  }

  Index channel;
  Index rows;
  Index step;
  mutable float* next;
};

HWY_INLINE void finish_rows(const Band& band, Rows& rows, Index channel, float* to) {
  if (band.group.in == band.group.out) {
    finish_tile(band.epilogue, Place<false>{channel, band.rows, band.out_row, to}, rows);
  } else if (band.group.in < band.group.out) {
    finish_tile(band.epilogue, Place<true>{channel, band.rows, band.out_row, to}, rows);
  } else {
    Vec pairs[kBandRows][1];
    CLIFFLESS_UNROLL for (int r = 0; r < kBandRows; ++r) {
      pairs[r][0] = add(evens(rows[r][0], rows[r][1]), odds(rows[r][0], rows[r][1]));
    }
    finish_tile(band.epilogue, Place<false>{channel, band.rows, band.out_row, to}, pairs);
  }
}

// The kernels for one count of taps down the rows. Weights that are not const are gradients.
template <int kTaps, int kStride, class Weight>
struct Walk {
  static constexpr bool kIsGrad = !std::is_const_v<Weight>;
  static constexpr int kInputs = (kBandRows - 1) * kStride + kTaps;
  using Out = std::conditional_t<kIsGrad, const float, float>;

  // What stays the same for all columns of a band.
  struct Column {
    BandStep down;
    Index second;  // From a strip's first vector of inputs to its second.
    unsigned present;
  };

  // One column of the kernel, on kTogether vectors from `first`. It loads each input once.
  template <bool kIsWhole, int kTogether>
  static HWY_INLINE void add_column(const Column& column, const float* in, Weight* weights,
                                    int first, Rows& rows) {
    unsigned present = column.present;
    // Otherwise the compiler keeps each bit in a variable of its own, on the stack.
    if constexpr (!kIsWhole) asm volatile("" : "+r"(present));
    Vec taps[kTaps][kTogether];
    const float* weight = weights;
    CLIFFLESS_UNROLL for (int t = 0; t < kTaps; ++t) {
      if (t > 0) advance(weight, column.down.weight);
      CLIFFLESS_UNROLL for (int v = 0; v < kTogether; ++v) {
        taps[t][v] = in_register(load(weight + (first + v) * kLanes));
      }
    }
    CLIFFLESS_UNROLL for (int i = 0; i < kInputs; ++i) {
      if (i > 0) advance(in, column.down.in);
      if (i % kStride >= kTaps || (!kIsWhole && (present & 1U << i) == 0)) continue;
      CLIFFLESS_UNROLL for (int v = 0; v < kTogether; ++v) {
        const Vec value = in_register(load(in + (first + v) * column.second));
        CLIFFLESS_UNROLL for (int r = 0; r < kBandRows; ++r) {
          const int t = i - r * kStride;
          if (t < 0 || t >= kTaps) continue;
          if constexpr (kIsGrad) {
            taps[t][v] = mul_add(value, rows[r][first + v], taps[t][v]);
          } else {
            rows[r][first + v] = mul_add(value, taps[t][v], rows[r][first + v]);
          }
        }
      }
    }
    if constexpr (kIsGrad) {
      CLIFFLESS_UNROLL for (int t = 0; t < kTaps; ++t) {
        if (t > 0) advance(weights, column.down.weight);
        CLIFFLESS_UNROLL for (int v = 0; v < kTogether; ++v) {
          store(taps[t][v], weights + (first + v) * kLanes);
        }
      }
    }
  }

  template <bool kIsWhole, bool kIsPlain>
  static HWY_INLINE void add_plane(const Column& column, BandStep across, Index count,
                                   const float* in, Weight* weights, Rows& rows) {
    // Both vectors of a strip share their addresses where the registers hold all their taps.
    constexpr int kSpare = kIsPlain || !kIsWhole ? 1 : 2;  // Else g++ spills a sum.
    constexpr int kTogether =
        (kBandRows + kTaps + kSpare) * kBandVectors <= kRegisters ? kBandVectors : 1;
    for (; count > 0; --count, advance(in, across.in), advance(weights, across.weight)) {
      CLIFFLESS_UNROLL for (int first = 0; first < kBandVectors; first += kTogether) {
        add_column<kIsWhole, kTogether>(column, in, weights, first, rows);
      }
    }
  }

  // Plain depthwise layers have little arithmetic to hide the outer loops behind, and so lose them.
  template <bool kIsWhole, bool kIsPlain>
  static HWY_NOINLINE void walk(Band band, const float* in, Weight* weights, Out* out) {
    if constexpr (kIsPlain) {
      band.group = {};
      band.planes = 1;
    }
    if constexpr (kIsWhole) band.rows = kBandRows;
    const Column column{band.down, band.group.in < band.group.out ? 0 : kLanes,
                        (1U << band.present.end) - (1U << band.present.begin)};
    const Index strip_groups = band.group.per_strip(kLanes);
    const auto turns = static_cast<int>(band.group.turns());
    const bool loads_rows = kIsGrad || band.epilogue.accumulate;
    LaneList rotation;
    for (int lane = 0; lane < kLanes; ++lane) {
      rotation[lane] = (lane & -turns) | ((lane + 1) & (turns - 1));
    }
    for (const BandTaps pixel : band.pixels) {
      if (band.fetches_below) {
        const float* const last_column = in + pixel.in + (pixel.count - 1) * band.across.in;
        fetch_rows(last_column + kInputs * band.down.in, band.down.in, kBandRows * kStride);
        fetch_rows(out + kBandRows * band.out_row, band.out_row, kBandRows);
      }
      Weight* turn_weights = weights + pixel.weight;
      for (Index next = 0; next < band.groups; next += strip_groups) {
        const Index group = std::min(next, band.groups - strip_groups);
        const Index channel = group * band.group.out;
        Rows rows;
        if (loads_rows) {
          load_rows(band, out + channel, rows);
        } else {
          CLIFFLESS_UNROLL for (auto& row : rows) row[0] = row[1] = zero();
        }
        for (int turn = 0; turn < turns; ++turn, turn_weights += band.turn_step) {
          if (loads_rows ? turns > 1 : turn > 0) rotate_rows(rows, turns, rotation);
          for (Index plane = 0; plane < band.planes; ++plane) {
            add_plane<kIsWhole, kIsPlain>(
                column, band.across, pixel.count,
                in + pixel.in + group * band.group.in + plane * band.deeper.in,
                turn_weights + plane * band.deeper.weight, rows);
          }
        }
        if constexpr (!kIsGrad) finish_rows(band, rows, channel, out + channel);
      }
      out += band.out_pixel;
    }
  }

  static void run(const Band& band, const float* in, Weight* weights, Out* out) {
    constexpr std::array kWalks{std::array{&walk<false, false>, &walk<false, true>},
                                std::array{&walk<true, false>, &walk<true, true>}};
    const bool is_whole = band.present.size() == kInputs;
    const bool is_plain = band.group.in * band.group.out == 1 && band.planes == 1;
    kWalks[is_whole][is_plain](band, in, weights, out);
  }
};

template <class Weight, int... kTaps>
constexpr auto walks(std::integer_sequence<int, kTaps...> /*taps*/) {
  return std::array{
      std::array{&Walk<kTaps + 1, 1, Weight>::run, &Walk<kTaps + 1, 2, Weight>::run}...};
}

template <class Weight, class Out>
void run_band(const Band& band, const float* in, Weight* weights, Out* out) {
  static constexpr auto kWalks = walks<Weight>(std::make_integer_sequence<int, kMaxBandTaps>());
  kWalks[band.taps - 1][band.stride - 1](band, in, weights, out);
}

}  // namespace

const BandKernels kBand{&run_band<const float, float>, &run_band<float, const float>};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
