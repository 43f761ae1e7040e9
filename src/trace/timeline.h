#pragma once

#include <span>
#include <vector>

#include "trace/events.h"
#include "trace/intervals.h"

namespace cliffless::trace {

// Sorts the events by start, counts time from the first, nests each host thread's events, and links
// device work to its launch. There must be an event.
void arrange(Events& events);

// For every event, the nearest (or outermost) wanted one among itself and those around it, or
// kNone. Device work counts as inside its launch.
std::vector<Id> enclosing(const Events& events, std::span<const bool> wanted, bool outermost);

// When any wanted event lasts.
Intervals intervals_of(const Events& events, std::span<const bool> wanted);

// In microseconds: from the wanted events' first start to their last end, and their union's length.
struct Breakdown {
  double span = 0;
  double busy = 0;
};

// Where a double resolves the file's timestamps to a nanosecond, as PyTorch arranges, an event ends
// at `ts + dur` in doubles. Other tools read it so, and the totals then equal theirs; they differ
// from exact sums by about a nanosecond an event at most. At larger timestamps they are exact.
Breakdown break_down(const Events& events, std::span<const bool> wanted);

// The wanted events' durations, summed by name.
std::vector<Time> time_by_name(const Events& events, std::span<const bool> wanted);

}  // namespace cliffless::trace
