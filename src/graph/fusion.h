#pragma once

#include <vector>

#include "graph/shapes.h"
#include "problem/map.h"

namespace cliffless::graph {

MapStep step_for(const op::Activate& op, int operand);

// Which nodes run as one step. Such a group is some elementwise nodes, perhaps after the layer that
// feeds them, its *head*. Only its last node, its *root*, has users outside it.
class Fusion {
 public:
  explicit Fusion(const ShapedGraph& graph);

  bool is_root(Value value) const { return root_of_[value] == value; }
  bool is_elementwise(Value value) const;

  struct Group {
    Value head = kAbsent;
    std::vector<Value> inputs;  // The head comes first.
    std::vector<MapStep> steps;
  };

  Group group_of(Value root) const;

 private:
  const ShapedGraph& graph_;
  std::vector<Value> root_of_;  // Absent for a value that no output needs.
};

}  // namespace cliffless::graph
