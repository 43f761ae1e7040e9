#pragma once

#include "cpu/conv/staging/input_stage.h"

namespace cliffless::conv {

// Which dimension fills the lanes when pixels do not, and which is looped over instead.
struct LaneAxes {
  explicit LaneAxes(bool groups_in_lanes)
      : lanewise(groups_in_lanes),
        column(lanewise ? kGroup : kOut),
        outer(lanewise ? kOut : kGroup) {}

  Arrangement arrangement() const {
    return lanewise ? Arrangement::kGroupsLast : Arrangement::kChannelsLast;
  }
  const char* describe() const { return lanewise ? "groups in lanes" : "output channels in lanes"; }

  bool lanewise;
  Dim column;
  Dim outer;
};

// Calls add(axes, options) for each sensible way to put channels or groups in the lanes.
template <class Add>
void for_each_lane_choice(const Job& job, const Add& add) {
  const Correlation& problem = job.problem;
  for (const bool lanewise : {false, true}) {
    // Groups are for when a group's channels leave lanes empty, and there are more groups.
    const Index channels = problem.out_channels;
    if (lanewise && (problem.groups <= channels || channels >= job.lanes())) continue;
    const LaneAxes axes(lanewise);
    if (!lanewise && channels * 4 <= std::min(problem.groups, job.lanes())) {
      add(axes, StageOptions{});  // Hopeless, but sure to fit.
      continue;
    }
    const bool is_dense = problem.in[lanewise ? kGroup : kIn] == 1;
    if (!lanewise || is_dense) add(axes, StageOptions{});
    if (!is_dense || is_far_apart(problem.in[kWidth])) add(axes, StageOptions{axes.arrangement()});
    if (problem.is_padded()) add(axes, StageOptions{axes.arrangement(), true});
  }
}

}  // namespace cliffless::conv
