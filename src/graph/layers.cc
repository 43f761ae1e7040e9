#include "graph/layers.h"

#include <vector>

#include "cpu/norm/planner.h"

namespace cliffless::graph {
namespace {

// Calls run(plan, tensor, resources), where tensor(i) is a view of the i-th.
template <class Plan, class Run>
class Layer final : public Operation {
 public:
  Layer(Plan plan, std::size_t bytes, Places places, Run run)
      : plan_(std::move(plan)), bytes_(bytes), places_(places.begin(), places.end()), run_(run) {}

  std::string describe() const override { return plan_.describe(); }
  std::size_t workspace_bytes() const override { return bytes_; }

  void run(Tensors tensors, const Resources& resources) const override {
    run_(plan_, [&](std::size_t i) { return places_[i].at(tensors[i]); }, resources);
  }

 private:
  Plan plan_;
  std::size_t bytes_;
  std::vector<Place> places_;
  Run run_;
};

template <class Plan, class Run>
std::unique_ptr<Operation> layer(const Plan& plan, std::size_t bytes, Places places, Run run) {
  return std::make_unique<Layer<Plan, Run>>(plan, bytes, places, run);
}

}  // namespace

std::unique_ptr<Operation> plan_pool_step(const PoolProblem& problem, Places places,
                                          const Machine& machine) {
  const PoolPlan plan(problem, PoolPass::kForward, {places[0].strides, places[1].strides}, machine);
  return layer(plan, plan.workspace_bytes(), places,
               [](const PoolPlan& pool, const auto& tensor, const Resources& resources) {
                 pool.forward(tensor(0), tensor(1), resources);
               });
}

std::unique_ptr<Operation> plan_norm_step(const NormProblem& problem,
                                          const std::optional<MapStep>& activation, Places places,
                                          const Machine& machine) {
  const NormPlan plan(problem, NormPass::kForward, {places[0].strides, places[3].strides}, machine);
  return layer(plan, plan.workspace_bytes(), places,
               [activation](const NormPlan& norm, const auto& tensor, const Resources& resources) {
                 NormPlanner::forward(norm, {tensor(0), tensor(1), tensor(2), tensor(3)},
                                      {.activation = activation}, resources);
               });
}

std::unique_ptr<Operation> plan_rnn_step(const RnnProblem& problem, Places places,
                                         const Machine& machine) {
  const RnnPlan plan(problem, machine);
  return layer(plan, plan.workspace_bytes(RnnPass::kInference), places,
               [](const RnnPlan& rnn, const auto& tensor, const Resources& resources) {
                 std::vector<RnnWeights<const float>> weights;
                 for (std::size_t at = 6; std::ssize(weights) < rnn.problem().directions();
                      at += 4) {
                   weights.push_back({tensor(at), tensor(at + 1), tensor(at + 2), tensor(at + 3)});
                 }
                 rnn.infer({tensor(3), weights, {tensor(4), tensor(5)}},
                           {tensor(0), {tensor(1), tensor(2)}}, resources);
               });
}

}  // namespace cliffless::graph
