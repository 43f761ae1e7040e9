// Checks a call against its plan, and runs the pass.

#include <array>
#include <utility>

#include "base/call.h"
#include "base/hidden.h"
#include "base/text.h"
#include "cpu/rnn/passes.h"
#include "cpu/slabs/stand_ins.h"
#include "problem/rnn_checks.h"

namespace cliffless {
namespace {

// Puts float32 tensors in the place of a call's short ones.
class Widener {
 public:
  Widener(const Machine& machine, const Resources& resources)
      : stand_ins_("rnn", machine, resources.executor) {}

  RnnInputs operator()(RnnInputs inputs) {
    replace(inputs.sequence, inputs.initial.hidden, inputs.initial.cell);
    inputs.weights = widened(inputs.weights, weights_);
    dropout_.assign(inputs.dropout.begin(), inputs.dropout.end());
    for (RnnDropout& masks : dropout_) replace(masks.input, masks.recurrent);
    inputs.dropout = dropout_;
    layer_dropout_.assign(inputs.layer_dropout.begin(), inputs.layer_dropout.end());
    for (ConstTensor& factors : layer_dropout_) replace(factors);
    inputs.layer_dropout = layer_dropout_;
    return inputs;
  }

  template <class T>
  RnnOutputs<T> operator()(RnnOutputs<T> outputs) {
    replace(outputs.sequence, outputs.final.hidden, outputs.final.cell);
    return outputs;
  }

  RnnGradients operator()(RnnGradients gradients) {
    replace(gradients.sequence, gradients.initial.hidden, gradients.initial.cell);
    gradients.weights = widened(gradients.weights, weight_gradients_);
    return gradients;
  }

  void finish() const { stand_ins_.finish(); }

 private:
  void replace(auto&... tensors) { (stand_ins_.replace(tensors), ...); }

  template <class T>
  std::span<const RnnWeights<T>> widened(std::span<const RnnWeights<T>> given,
                                         std::vector<RnnWeights<T>>& own) {
    own.assign(given.begin(), given.end());
    for (RnnWeights<T>& each : own) {
      replace(each.input, each.recurrent, each.input_bias, each.recurrent_bias, each.projection);
    }
    return own;
  }

  slabs::StandIns stand_ins_;
  std::vector<RnnWeights<const float>> weights_;
  std::vector<RnnWeights<float>> weight_gradients_;
  std::vector<RnnDropout> dropout_;
  std::vector<ConstTensor> layer_dropout_;
};

}  // namespace

struct CLIFFLESS_HIDDEN RnnPlan::State {
  template <class Pass>
  void run(RnnPass pass, const Resources& resources, const Pass& body) const {
    constexpr std::array kNames{"inference", "forward", "backward"};
    const auto index = static_cast<std::size_t>(pass);
    check_resources("rnn", resources, workspace_bytes[index], schedule.machine.isa);
    const CallLog log;
    Widener widened(schedule.machine, resources);
    body(widened);
    widened.finish();
    if (log.is_on()) log.write(schedule.problem.to_string(), kNames[index], schedule.describe());
  }

  void check_saved(std::size_t floats) const {
    if (static_cast<Index>(floats) >= schedule.saved_floats()) return;
    fail("rnn: `saved` has ", floats, " floats, but the plan needs ", schedule.saved_floats());
  }

  rnn::Schedule schedule;
  std::array<std::size_t, 3> workspace_bytes;  // For each RnnPass.
};

RnnPlan RnnPlanner::plan(const RnnProblem& problem, const Machine& machine, Split split,
                         const kernels::Table* table) {
  problem.validate();
  check_machine("rnn", machine);
  const rnn::Schedule schedule(problem, machine,
                               table != nullptr ? *table : kernels::table(machine.isa), split);
  return RnnPlan(std::make_shared<const RnnPlan::State>(
      RnnPlan::State{schedule,
                     {static_cast<std::size_t>(rnn::forward_bytes(schedule, /*saves=*/false)),
                      static_cast<std::size_t>(rnn::forward_bytes(schedule, /*saves=*/true)),
                      static_cast<std::size_t>(rnn::backward_bytes(schedule))}}));
}

RnnPlan::RnnPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

RnnPlan::RnnPlan(const RnnProblem& problem, const Machine& machine)
    : RnnPlan(RnnPlanner::plan(problem, machine, RnnPlanner::Split::kBest)) {}

const RnnProblem& RnnPlan::problem() const { return state_->schedule.problem; }
std::string RnnPlan::describe() const { return state_->schedule.describe(); }

std::size_t RnnPlan::workspace_bytes(RnnPass pass) const {
  return state_->workspace_bytes.at(static_cast<std::size_t>(pass));
}

double RnnPlan::estimated_seconds(RnnPass pass) const {
  // Backward, the steps and the input's gradient are the forward products transposed.
  const rnn::Schedule& schedule = state_->schedule;
  const double weight_grad = pass == RnnPass::kBackward ? schedule.weight_grad_cycles() : 0;
  return schedule.model().seconds(schedule.forward_cycles() + weight_grad);
}

std::size_t RnnPlan::saved_floats() const {
  return static_cast<std::size_t>(state_->schedule.saved_floats());
}

void RnnPlan::infer(const RnnInputs& inputs, const RnnOutputs<float>& outputs,
                    const Resources& resources) const {
  rnn::check_inputs(problem(), inputs);
  rnn::check_outputs(problem(), outputs);
  state_->run(RnnPass::kInference, resources, [&](Widener& widened) {
    rnn::run_forward(state_->schedule, widened(inputs), widened(outputs), nullptr, resources);
  });
}

void RnnPlan::forward(const RnnInputs& inputs, const RnnOutputs<float>& outputs,
                      std::span<float> saved, const Resources& resources) const {
  rnn::check_inputs(problem(), inputs);
  rnn::check_outputs(problem(), outputs);
  state_->check_saved(saved.size());
  state_->run(RnnPass::kForward, resources, [&](Widener& widened) {
    rnn::run_forward(state_->schedule, widened(inputs), widened(outputs), saved.data(), resources);
  });
}

void RnnPlan::backward(const RnnInputs& inputs, std::span<const float> saved,
                       const RnnOutputs<const float>& grad_outputs, const RnnGradients& gradients,
                       const Resources& resources) const {
  rnn::check_inputs(problem(), inputs);
  rnn::check_gradients(problem(), grad_outputs, gradients);
  state_->check_saved(saved.size());
  state_->run(RnnPass::kBackward, resources, [&](Widener& widened) {
    rnn::run_backward(state_->schedule,
                      {widened(inputs), saved.data(), widened(grad_outputs), widened(gradients)},
                      resources);
  });
}

}  // namespace cliffless
