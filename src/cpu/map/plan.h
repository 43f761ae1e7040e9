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

}  // namespace cliffless
