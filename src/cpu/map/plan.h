#pragma once

#include <memory>
#include <vector>

#include "cpu/cost/model.h"
#include "cpu/runtime/operation.h"
#include "problem/map.h"

namespace cliffless {

// Takes the inputs and then the results, with these strides. What the last step makes may lie
// exactly where an input does.
std::unique_ptr<Operation> plan_map(const MapProblem& problem,
                                    const std::vector<grid::Shape>& strides,
                                    const cost::Model& model);

// The same arithmetic for one box at a time, such as a tile that another operation has just made.
class BoxMap {
 public:
  BoxMap() = default;
  BoxMap(const BoxMap&) = delete;
  BoxMap& operator=(const BoxMap&) = delete;
  virtual ~BoxMap() = default;

  virtual Index worker_bytes() const = 0;
  virtual void run(Operation::Tensors tensors, const grid::Box& box, Arena arena) const = 0;
};

// Boxes are cut from `size`, which takes the place of the problem's shape.
std::unique_ptr<BoxMap> plan_box_map(const MapProblem& problem, const grid::Sizes& size,
                                     const std::vector<grid::Sizes>& steps,
                                     const cost::Model& model);

}  // namespace cliffless
