#pragma once

// Filters for channels-last images whose groups are narrower than a vector. They walk a band of a
// few rows in address order, so that each row is a stream that the hardware fetches ahead.

#include <algorithm>
#include <span>

#include "base/arithmetic.h"
#include "cpu/kernels/epilogue.h"

namespace cliffless::kernels {

inline constexpr int kBandRows = 4;
inline constexpr int kBandVectors = 2;  // One strip.
inline constexpr int kMaxBandTaps = 7;  // With the rows and one input, 16 registers.

// The channels of one group, and how they lie in a strip of weights.
struct BandGroup {
  Index in = 1;
  Index out = 1;

  bool fits(Index lanes) const { return in == out ? lanes % in == 0 : in * out == 2; }
  Index per_strip(Index lanes) const { return kBandVectors * lanes / std::max(in, out); }

  // The lanes hold input channels. In turn k, lane i of a group works for output
  // (i + k + 1) % turns(), and between turns the outputs move down a lane. A group with one input
  // and two outputs has a vector for each.
  Index turns() const { return std::min(in, out); }
};

// The taps of one axis that read the input for one output, and where the first does.
struct BandTaps {
  Index count = 0;
  Index in = 0;
  Index weight = 0;
};

// From one tap to the next.
struct BandStep {
  Index in = 0;
  Index weight = 0;
};

// For each of `rows` rows r, each pixel p and each output channel,
//   out[r * out_row + p * out_pixel] = Σ over the group's input channels, the taps of
//       `planes` and of pixels[p], and t < taps of  in[(r * stride + t) * down.in] * weight
// where only the input rows in `present` count. Weights lie as [strip][turn][tap][lane], and a
// ragged last strip moves back to overlap the one before.
struct Band {
  BandGroup group;
  Index groups = 0;  // At least one strip.
  Index turn_step = 0;

  Index rows = 0;
  Index taps = 0;
  Index stride = 1;  // 1 or 2.
  Range present;
  BandStep down;
  Index out_row = 0;

  std::span<const BandTaps> pixels;
  BandStep across;
  Index out_pixel = 0;

  Index planes = 0;
  BandStep deeper;

  // Of a lone strip, which is no stream to the hardware: fetch what the band below adds.
  bool fetches_below = false;

  Epilogue epilogue;  // Groups with more inputs than outputs cannot accumulate.
};

struct BandKernels {
  void (*filter)(const Band& band, const float* in, const float* weights, float* out);
  // Adds the gradient of each weight to `sums`. Rows past the last count as zeros, so a NaN or Inf
  // may reach too far.
  void (*grad)(const Band& band, const float* in, float* sums, const float* grad);
};

}  // namespace cliffless::kernels
