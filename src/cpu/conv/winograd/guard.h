#pragma once

// Tells the data on which Winograd's transform would differ from a direct sum by more than
// rounding. On ordinary data each search ends at the first value that it reads.

#include "cpu/conv/schedule.h"

namespace cliffless::conv {

// The transform errs by at most about 1e-5 of a tile's peak times the filter's L1 norm. A field
// that reaches this share of the peak so keeps within the promised 1e-3 of its own scale.
inline constexpr float kLeastShareOfPeak = 1.0F / 32;

// False for integers, whose results must be exact, and for a mask: a tap that is zero throughout
// one input or output channel that has other taps.
bool weights_suit_winograd(const Correlation& problem, const float* weights);

// False if the input and the output's gradient both seem to be integers.
bool operands_suit_winograd_grad(const Correlation& problem, const Operands& operands);

// Whether some tap of one channel along `dim` stays below `least` in all channels of the other
// side. `weights` starts at that channel.
bool has_faint_tap(const Correlation& problem, const float* weights, Dim dim, float least);

}  // namespace cliffless::conv
