#pragma once

#include "cpu/conv/schedule.h"

namespace cliffless::conv {

template <class T>
struct WeightView {
  T* data;
  Layout layout;
};

// Copies all the job's weights, on as much of the team as that is worth.
void copy_weights(const Job& job, const Team& team, WeightView<const float> from,
                  WeightView<float> to);
Fork weight_copy_fork(const Job& job, int workers, const Layout& from, const Layout& to);

}  // namespace cliffless::conv
