#pragma once

#include <vector>

#include "base/arithmetic.h"

namespace cliffless::cost {
class Model;
}

namespace cliffless::conv {

// The tasks of one fork, with the estimated cycles of each.
struct Fork {
  int workers = 1;
  std::vector<double> tasks;

  static Fork even(int workers, Index tasks, double cycles) {
    return {workers, std::vector<double>(static_cast<std::size_t>(tasks), cycles / real(tasks))};
  }

  double cycles() const {
    double sum = 0;
    for (const double task : tasks) sum += task;
    return sum;
  }

  // Keeps the tasks' proportions.
  Fork& scale_to(double total) {
    const double factor = total / cycles();
    for (double& task : tasks) task *= factor;
    return *this;
  }
};

// What one run does: each fork waits for the one before. It serves to simulate many cores.
using TaskGraph = std::vector<Fork>;

// The cycles until the last task ends, under the scheduler that real runs use. Forks and idle
// workers count. Shared memory bandwidth does not.
double replay(const TaskGraph& graph, const cost::Model& model);

}  // namespace cliffless::conv
