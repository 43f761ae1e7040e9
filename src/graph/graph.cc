#include "cliffless/graph.h"

#include "base/text.h"

namespace cliffless {

Graph::Value Graph::add(GraphOp op, std::vector<Value> operands) {
  const auto made = static_cast<Value>(nodes_.size());
  for (const Value operand : operands) {
    if (operand >= kAbsent && operand < made) continue;
    fail("graph: node ", made, " takes value ", operand, ", which does not exist yet");
  }
  nodes_.push_back({std::move(op), std::move(operands)});
  return made;
}

void Graph::output(Value value) {
  if (value < 0 || value >= std::ssize(nodes_)) fail("graph: there is no value ", value);
  outputs_.push_back(value);
}

}  // namespace cliffless
