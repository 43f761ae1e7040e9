#include "cpu/resample/tap_table.h"

#include <numeric>

namespace cliffless::resample {

TapTable::TapTable(const Axis& axis, Bounds bounds, Arena& arena)
    : axis_(&axis), lanes_(bounds.lanes) {
  if (axis.forward.is_identity()) return;
  const Index outputs = axis.is_backward ? bounds.sources : bounds.results;
  const Index most_taps = outputs * axis.forward.taps(0).count;
  starts_ = arena.take<Index>(bounds.results + 2);
  taps_ = arena.take<kernels::Tap>(most_taps);
  if (lanes_ == 0) return;
  lane_starts_ = arena.take<Index>(ceil_div(bounds.results, lanes_) + 1);
  lane_taps_ = arena.take<kernels::LaneTaps>(most_taps);
}

// Calls visit(result, source, weight), with both counted from the tile's first.
template <class Visit>
void TapTable::for_each_tap(const Visit& visit) const {
  const Range outputs = axis_->is_backward ? sources_ : results_;
  const Range inputs = axis_->is_backward ? results_ : sources_;
  for (Index output = 0; output < outputs.size(); ++output) {
    const ResampleTaps taps = axis_->forward.taps(outputs.begin + output);
    for (int tap = 0; tap < taps.count; ++tap) {
      const Index input = taps.inputs[tap] - inputs.begin;
      if (!axis_->is_backward) {
        visit(output, input, taps.weights[tap]);
      } else if (input >= 0 && input < inputs.size()) {
        visit(input, output, taps.weights[tap]);
      }
    }
  }
}

void TapTable::fill(Range results) {
  if (results == results_) return;
  results_ = results;
  sources_ = axis_->sources_of(results);
  if (starts_ == nullptr) return;
  // A counting sort. Each count lies two places ahead, and each cursor one.
  std::fill_n(starts_, results.size() + 2, 0);
  for_each_tap([&](Index result, Index /*source*/, float /*weight*/) { ++starts_[result + 2]; });
  std::partial_sum(starts_, starts_ + results.size() + 2, starts_);
  for_each_tap([&](Index result, Index source, float weight) {
    taps_[starts_[result + 1]++] = {source, weight};
  });
  if (lanes_ > 0) group_by_lanes();
}

void TapTable::group_by_lanes() {
  lane_starts_[0] = 0;
  for (Index vector = 0; vector < ceil_div(results_.size(), lanes_); ++vector) {
    lane_starts_[vector + 1] =
        add_lane_taps(piece(vector, lanes_, results_.size()), lane_starts_[vector]);
  }
}

// Each term takes the next tap of every lane whose source lies within a vector of the lowest. So a
// lane's terms keep their order, whatever its neighbours are. Returns the new count of terms.
Index TapTable::add_lane_taps(Range positions, Index count) {
  std::array<Index, kernels::LaneTaps::kMostLanes> next{};
  std::copy_n(starts_ + positions.begin, positions.size(), next.begin());
  const auto source_of = [&](Index lane) {
    const bool has_tap =
        lane < positions.size() && next[lane] < starts_[positions.begin + lane + 1];
    return has_tap ? taps_[next[lane]].source : INT64_MAX;
  };
  for (;; ++count) {
    Index lowest = INT64_MAX;
    for (Index lane = 0; lane < lanes_; ++lane) lowest = std::min(lowest, source_of(lane));
    if (lowest == INT64_MAX) return count;
    kernels::LaneTaps& term = lane_taps_[count];
    term.first = std::clamp<Index>(sources_.size() - lanes_, 0, lowest);
    for (Index lane = 0; lane < lanes_; ++lane) {
      const Index source = source_of(lane) - term.first;
      const bool is_used = source < lanes_;
      term.sources[lane] = is_used ? static_cast<std::int32_t>(source) : 0;
      term.weights[lane] = is_used ? taps_[next[lane]++].weight : -0.0f;
      term.used[lane] = is_used ? 1 : 0;
    }
  }
}

}  // namespace cliffless::resample
