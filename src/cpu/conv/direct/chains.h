#pragma once

#include "cpu/conv/correlation.h"
#include "cpu/kernels/blocks.h"

namespace cliffless::conv {

// Cuts the taps of a phase into chains of at most `longest`, and calls visit(first tap, length) for
// each. A chain's taps are `tap_period` apart, so they read the same row of inputs at a shift.
template <class Visit>
void for_each_chain(const Axis& axis, const Phase& phase, int longest, const Visit& visit) {
  const Index classes = axis.tap_classes();
  for (Index c = 0; c < std::min(classes, phase.taps); ++c) {
    const kernels::EvenBlocks chains(ceil_div(phase.taps - c, classes), longest);
    Index tap = phase.first_tap + c;
    for (Index chain = 0; chain < chains.count(); ++chain) {
      visit(tap, chains.size_of(chain));
      tap += chains.size_of(chain) * axis.tap_period;
    }
  }
}

}  // namespace cliffless::conv
