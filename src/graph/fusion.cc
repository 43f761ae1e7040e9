#include "graph/fusion.h"

#include <array>
#include <map>

namespace cliffless::graph {
namespace {

// Longer programs would push their own values out of the cache.
constexpr int kMostSteps = 16;

MapFunction function_for(Arithmetic function) {
  using enum MapFunction;
  return std::array{kAdd, kSubtract, kMultiply, kDivide, kPrelu}.at(
      static_cast<std::size_t>(function));
}

}  // namespace

MapStep step_for(const op::Activate& op, int operand) {
  using enum MapFunction;
  constexpr std::array kFunctions{kClamp, kLeakyRelu, kElu,  kHardSigmoid, kHardSwish,
                                  kSilu,  kMish,      kGelu, kGeluTanh,    kSigmoid,
                                  kTanh,  kErf,       kSqrt};
  return {kFunctions.at(static_cast<std::size_t>(op.function)), operand, operand, op.alpha,
          op.beta};
}

bool Fusion::is_elementwise(Value value) const {
  return graph_.as<op::Activate>(value) != nullptr || graph_.as<op::Combine>(value) != nullptr;
}

// Going back from the outputs, a node joins the group that holds all of its users.
Fusion::Fusion(const ShapedGraph& graph) : graph_(graph), root_of_(graph.size(), kAbsent) {
  constexpr Value kMany = -2;
  const std::vector<int> uses = count_uses(graph.graph());
  std::vector<Value> wanted_by(root_of_.size(), kAbsent);
  std::vector<int> steps(root_of_.size());
  std::vector<bool> has_head(root_of_.size());
  for (const Value value : graph.graph().outputs()) wanted_by[value] = kMany;
  for (Value value = graph.size() - 1; value >= 0; --value) {
    if (uses[value] == 0) continue;
    const Value group = wanted_by[value];
    // A norm can apply one activation, which must then be a group of its own.
    const Value first = graph.node(value).operand(0);
    const bool follows_norm = graph.as<op::Activate>(value) != nullptr &&
                              graph.as<op::GroupNorm>(first) != nullptr && uses[first] == 1;
    bool joins = group >= 0 && graph.shape(group) == graph.shape(value) && !follows_norm;
    if (joins && is_elementwise(value)) {
      joins = steps[group] < kMostSteps;
    } else if (joins) {
      const bool is_norm = graph.as<op::GroupNorm>(value) != nullptr && steps[group] == 1 &&
                           graph.as<op::Activate>(group) != nullptr;
      joins = !has_head[group] && (is_norm || graph.as<op::Conv>(value) != nullptr ||
                                   graph.as<op::Linear>(value) != nullptr);
      if (joins) has_head[group] = true;
    }
    const Value root = root_of_[value] = joins ? group : value;
    if (is_elementwise(value)) ++steps[root];
    for (const Value operand : graph.node(value).operands) {
      if (operand == kAbsent) continue;
      const bool agrees = wanted_by[operand] == kAbsent || wanted_by[operand] == root;
      wanted_by[operand] = agrees && is_elementwise(value) ? root : kMany;
    }
  }
}

Fusion::Group Fusion::group_of(Value root) const {
  if (!is_elementwise(root)) return {root, {root}, {}};
  Group group;
  std::vector<Value> members{root};
  for (std::size_t next = 0; next < members.size(); ++next) {
    for (const Value operand : graph_.node(members[next]).operands) {
      if (operand == kAbsent) continue;
      const bool is_inside = root_of_[operand] == root;
      std::vector<Value>& list = is_inside && is_elementwise(operand) ? members : group.inputs;
      if (std::ranges::count(list, operand) > 0) continue;
      const bool is_head = is_inside && !is_elementwise(operand);
      if (is_head) group.head = operand;
      list.insert(is_head ? list.begin() : list.end(), operand);
    }
  }
  std::ranges::sort(members);
  std::map<Value, int> numbers;
  for (const Value input : group.inputs) numbers.emplace(input, std::ssize(numbers));
  for (const Value member : members) {
    const Node& node = graph_.node(member);
    const int a = numbers.at(node.operand(0));
    if (const auto* const op = graph_.as<op::Activate>(member)) {
      group.steps.push_back(step_for(*op, a));
    } else {
      const Arithmetic function = graph_.as<op::Combine>(member)->function;
      group.steps.push_back({function_for(function), a, numbers.at(node.operand(1))});
    }
    numbers.emplace(member, std::ssize(numbers));
  }
  return group;
}

}  // namespace cliffless::graph
