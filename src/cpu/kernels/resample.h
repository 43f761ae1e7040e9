#pragma once

// Both kernels make each position along one axis a weighted sum of some others. Their sums start
// at -0, so that a single weight of 1 copies every number as it is.

#include <cstdint>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// The terms of position p are those from starts[p] up to starts[p + 1].
struct Tap {
  Index source;
  float weight;
};

// What both kernels do several times over.
struct BlendRepeats {
  Index count = 1;
  Index from = 0;
  Index to = 0;
};

// Along an outer axis, whose positions are dense rows:
//   to[p * to_step + j] = Σ over the taps of p of  weight * from[source * from_step + j]
struct BlendRows {
  const float* from = nullptr;
  float* to = nullptr;
  BlendRepeats repeats;
  const Index* starts = nullptr;
  const Tap* taps = nullptr;
  Index positions = 0;
  Index from_step = 0;
  Index to_step = 0;
  Index length = 0;
};

// One term for some of the lanes of a vector of results, from one vector of sources.
struct LaneTaps {
  static constexpr Index kMostLanes = 16;

  std::int32_t sources[kMostLanes];  // Counted from `first`.
  float weights[kMostLanes];         // -0 in an unused lane.
  float used[kMostLanes];            // 0 in an unused lane.
  Index first;
};

// Along the dense axis. Here `starts` has an entry for each vector of results.
struct BlendColumns {
  const float* from = nullptr;
  float* to = nullptr;
  BlendRepeats repeats;
  const Index* starts = nullptr;
  const LaneTaps* taps = nullptr;
  Index sources = 0;  // If this is a vector or more, each term's vector lies within it.
  Index positions = 0;
};

struct ResampleKernels {
  void (*rows)(const BlendRows&) = nullptr;
  void (*columns)(const BlendColumns&) = nullptr;
};

}  // namespace cliffless::kernels
