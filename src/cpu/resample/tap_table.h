#pragma once

#include "cpu/kernels/resample.h"
#include "cpu/runtime/arena.h"
#include "problem/resample.h"

namespace cliffless::resample {

// One axis of one pass. Going back, the results are the inputs and the sources are the outputs.
struct Axis {
  ResampleAxis forward;
  bool is_backward = false;

  Index sources() const { return is_backward ? forward.output : forward.input; }
  Index results() const { return is_backward ? forward.input : forward.output; }
  Range sources_of(Range results) const {
    return is_backward ? forward.outputs_of(results) : forward.inputs_of(results);
  }
};

// The taps of one tile along one axis, in the form that a kernel takes. Tables are made tile by
// tile, since those of a whole recording would be larger than its samples.
class TapTable {
 public:
  // For tiles of at most that many results and sources. `lanes` is 0 on an outer axis.
  struct Bounds {
    Index results = 0;
    Index sources = 0;
    Index lanes = 0;
  };

  TapTable() = default;
  TapTable(const Axis& axis, Bounds bounds, Arena& arena);

  // Does nothing if it already holds these.
  void fill(Range results);

  Range sources() const { return sources_; }  // Taps count from the first of these.
  const Index* starts() const { return lanes_ > 0 ? lane_starts_ : starts_; }
  const kernels::Tap* taps() const { return taps_; }
  const kernels::LaneTaps* lane_taps() const { return lane_taps_; }

 private:
  template <class Visit>
  void for_each_tap(const Visit& visit) const;
  void group_by_lanes();
  Index add_lane_taps(Range positions, Index count);

  const Axis* axis_ = nullptr;
  Index lanes_ = 0;
  Range results_;
  Range sources_;
  Index* starts_ = nullptr;
  kernels::Tap* taps_ = nullptr;
  Index* lane_starts_ = nullptr;
  kernels::LaneTaps* lane_taps_ = nullptr;
};

}  // namespace cliffless::resample
