#pragma once

#include "cpu/conv/staging/input_stage.h"
#include "cpu/kernels/band.h"

namespace cliffless::conv {

// Cuts a channels-last job with narrow groups into calls of the band kernels, and packs its weights
// for them. Its tilings count strips along kGroup, and the last strip includes a ragged end.
class BandWalk {
 public:
  // One worker's list of the taps of each pixel in a row.
  struct Pixels {
    kernels::BandTaps* taps = nullptr;
    Range listed;
  };

  // Where one call starts in each operand. The weights count from the tile's first strip.
  struct Start {
    Index in = 0;
    Index weight = 0;
    Index out = 0;
    Index group = 0;
    Index chain = 0;  // Of the calls that add to the same outputs.
    Index chains = 1;
  };

  static bool suits(const Job& job);

  BandWalk(const Job& job, bool is_grad);

  // Tiles whose halos are still in cache when the next band needs them.
  Tiling tiling() const;
  double waste(const Extents& strips) const;
  double cycles(const Extents& strips) const;

  Box channels_of(Box strips) const;

  // The floats of packed weights that `groups` take.
  Index floats_for(Index groups) const { return ceil_div(groups, strip_groups_) * strip_step_; }
  Index groups_in(Index strips) const { return strips * strip_groups_; }
  double pack_cycles() const;

  // Both copy `groups` groups; `plain` is the layout of the end that is not packed.
  void pack(const float* from, const Layout& plain, Index groups, float* to) const;
  void unpack(const float* from, const Layout& plain, Index groups, float* to) const;

  // Calls visit(band, start) for each band of `box`, whose kGroup counts groups.
  template <class Visit>
  void for_each_band(const Box& box, Pixels& pixels, const Visit& visit) const {
    kernels::Band band = start_tile(box, pixels);
    const Axis& height = problem_.axes[kHeight];
    const Range rows = box[kHeight];
    const Index classes_end = std::min(rows.end, rows.begin + row_spacing_);
    for (Index sample = box[kBatch].begin; sample < box[kBatch].end; ++sample) {
      for (Index plane = box[kDepth].begin; plane < box[kDepth].end; ++plane) {
        const Start start = start_plane(box, sample, plane, band);
        // The phases of one class of rows read the same inputs, so they take turns.
        for (Index first = rows.begin; first < classes_end; first += height.up) {
          for (Index row = first; row < rows.end; row += kernels::kBandRows * row_spacing_) {
            for (Index phase = row; phase < std::min(rows.end, row + height.up); ++phase) {
              visit_band({phase, rows.end}, box[kGroup], band, start, visit);
            }
          }
        }
      }
    }
  }

 private:
  template <class Visit>
  void visit_band(Range rows, Range groups, kernels::Band& band, const Start& plane,
                  const Visit& visit) const {
    const Axis& height = problem_.axes[kHeight];
    const Phase phase = height.phase(rows.begin % height.up);
    const Index chains = ceil_div(phase.taps, kernels::kMaxBandTaps);
    if (chains <= 1) {
      return for_each_pass(groups, band, start_rows(rows, phase, plane, band), visit);
    }
    // A strip takes all its chains of taps before the next starts, since that may overlap it.
    for_each_pass(groups, band, plane, [&](kernels::Band&, const Start& strip) {
      for (Index chain = 0; chain < chains; ++chain) {
        const Range taps = even_part(chain, chains, phase.taps);
        Start start = start_rows(
            rows, {phase.first_tap + taps.begin * height.tap_step(), taps.size()}, strip, band);
        start.chain = chain;
        start.chains = chains;
        if (chain == 0 || chain + 1 == chains || !band.present.empty()) visit(band, start);
      }
    });
  }

  template <class Visit>
  void for_each_pass(Range groups, kernels::Band& band, const Start& first,
                     const Visit& visit) const {
    band.groups = by_strip_ ? strip_groups_ : groups.size();
    for (Index pass = 0; pass * band.groups < groups.size(); ++pass) {
      const Index group = std::min(pass * band.groups, groups.size() - band.groups);
      visit(band, Start{first.in + group * group_.in, first.weight + pass * strip_step_,
                        first.out + group * group_.out, groups.begin + group});
    }
  }

  bool is_crowded() const;
  kernels::BandStep step_of(int dim) const;
  kernels::BandTaps taps_of(int dim, Index output) const;

  // Each sets the part of a band that changes at its level.
  kernels::Band start_tile(const Box& box, Pixels& pixels) const;
  Start start_plane(const Box& box, Index sample, Index plane, kernels::Band& band) const;
  Start start_rows(Range rows, const Phase& phase, Start start, kernels::Band& band) const;

  template <class Visit>
  void for_each_copy(const Layout& plain, Index groups, bool packs, const Visit& visit) const;

  const Job& job_;
  const Correlation& problem_;
  bool is_grad_;
  InputStage input_;
  Contiguity out_contiguity_;
  kernels::BandGroup group_;
  Index strip_groups_;
  Index row_spacing_;  // Output rows this far apart share inputs.
  Buffer turn_;        // The packed weights of one turn of one strip.
  Index strip_step_;
  bool by_strip_;  // Each strip crosses a band on its own.
  bool fetches_below_;
};

}  // namespace cliffless::conv
