// Checks a call against its plan, and runs the pass.

#include "base/call.h"
#include "base/hidden.h"
#include "base/text.h"
#include "cpu/norm/passes.h"
#include "cpu/norm/planner.h"
#include "cpu/slabs/stand_ins.h"

namespace cliffless {
namespace {

enum class Use : std::uint8_t { kRead, kReadIfGiven, kWrittenIfGiven };

const char* name_of(NormPass pass) { return pass == NormPass::kForward ? "forward" : "backward"; }

void check_vector(const char* name, const ConstTensor& vector, Index size, Use use) {
  if (vector.data == nullptr && use != Use::kRead) return;
  if (vector.data == nullptr) fail("norm: ", name, " has no data");
  check_tensor("norm", name, vector, {size}, {vector.strides.size() > 0 ? vector.strides[0] : 1},
               vector.type);
  check_strides("norm", name, vector.shape, vector.strides, use == Use::kWrittenIfGiven);
}

}  // namespace

struct CLIFFLESS_HIDDEN NormPlan::State {
  NormProblem problem;
  NormPass pass;
  NormStrides strides;
  Machine machine;
  Index statistics;
  norm::Schedule schedule;
  std::size_t workspace_bytes = norm::workspace_bytes(schedule, pass);

  void check_pass(NormPass called) const {
    if (called == pass) return;
    fail("norm: ", name_of(called), "() was called on a plan for ", name_of(pass));
  }

  std::string describe() const { return text(schedule.describe(), ", ", to_string(machine.isa)); }

  template <class Pass, class Tensors>
  void run(Pass compute, const Tensors& tensors, const norm::Fusion& fusion,
           const Resources& resources) const {
    ensure(!schedule.is_staged() || (fusion.residual == nullptr && fusion.gated == nullptr),
           "a staged norm fuses only an activation");
    check_resources("norm", resources, workspace_bytes, machine.isa);
    const CallLog log;
    compute(schedule, tensors, fusion, Team(resources.executor, schedule.workers),
            Arena(resources.workspace.data()));
    if (log.is_on()) log.write(problem.to_string(), name_of(pass), describe());
  }
};

NormPlan NormPlanner::plan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                           const Machine& machine, const kernels::Table* table, NumberType type) {
  problem.validate();
  check_machine("norm", machine);
  check_not_float64("norm", type);
  const bool is_forward = pass == NormPass::kForward;
  check_strides("norm", "input", problem.shape, strides.input, false);
  check_strides("norm", is_forward ? "output" : "grad_output", problem.shape, strides.output,
                is_forward);
  if (!is_forward) check_strides("norm", "grad_input", problem.shape, strides.grad_input, true);
  if (table == nullptr) table = &kernels::table(machine.isa);
  return NormPlan(std::make_shared<const NormPlan::State>(
      NormPlan::State{problem, pass, strides, machine, problem.statistics(),
                      norm::Schedule(problem, pass, strides, machine, *table, type)}));
}

Index NormPlanner::tasks(const NormPlan& plan) { return plan.state_->schedule.tasks(); }

NormPlan::NormPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

NormPlan::NormPlan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                   const Machine& machine)
    : NormPlan(NormPlanner::plan(problem, pass, strides, machine, nullptr)) {}

NormPlan::NormPlan(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                   NumberType type, const Machine& machine)
    : NormPlan(NormPlanner::plan(problem, pass, strides, machine, nullptr, type)) {}

std::size_t NormPlan::workspace_bytes() const { return state_->workspace_bytes; }
std::string NormPlan::describe() const { return state_->describe(); }

void NormPlan::forward(const NormForward& tensors, const Resources& resources) const {
  NormPlanner::forward(*this, tensors, {}, resources);
}

void NormPlan::backward(const NormBackward& tensors, const Resources& resources) const {
  NormPlanner::backward(*this, tensors, {}, resources);
}

bool NormPlanner::is_staged(const NormPlan& plan) { return plan.state_->schedule.is_staged(); }

void NormPlanner::forward(const NormPlan& plan, const NormForward& tensors,
                          const norm::Fusion& fusion, const Resources& resources) {
  const NormPlan::State& state = *plan.state_;
  const Dims& shape = state.problem.shape;
  const NormKind kind = state.problem.kind;
  state.check_pass(NormPass::kForward);
  check_tensor("norm", "input", tensors.input, shape, state.strides.input, state.schedule.type);
  check_tensor("norm", "output", tensors.output, shape, state.strides.output, state.schedule.type);
  check_vector("weight", tensors.weight, shape[1], Use::kReadIfGiven);
  check_vector("bias", tensors.bias, shape[1], Use::kReadIfGiven);
  if (kind != NormKind::kRunning) {
    check_vector("mean", tensors.mean, state.statistics, Use::kWrittenIfGiven);
    check_vector("inverse_deviation", tensors.inverse_deviation, state.statistics,
                 Use::kWrittenIfGiven);
  }
  if (kind != NormKind::kGroup) {
    const Use use = kind == NormKind::kRunning ? Use::kRead : Use::kWrittenIfGiven;
    check_vector("running_mean", tensors.running_mean, shape[1], use);
    check_vector("running_variance", tensors.running_variance, shape[1], use);
  }
  NormForward all = tensors;
  slabs::StandIns stand_ins("norm", state.machine, resources.executor);
  stand_ins.replace(all.weight);
  stand_ins.replace(all.bias);
  if (kind != NormKind::kRunning) {
    stand_ins.replace(all.mean);
    stand_ins.replace(all.inverse_deviation);
  }
  if (kind != NormKind::kGroup) {
    stand_ins.replace(all.running_mean, /*is_read_too=*/true);
    stand_ins.replace(all.running_variance, /*is_read_too=*/true);
  }
  state.run(norm::forward, all, fusion, resources);
  if (kind != NormKind::kRunning) stand_ins.finish();
}

void NormPlanner::backward(const NormPlan& plan, const NormBackward& tensors,
                           const norm::Fusion& fusion, const Resources& resources) {
  const NormPlan::State& state = *plan.state_;
  const Dims& shape = state.problem.shape;
  state.check_pass(NormPass::kBackward);
  check_tensor("norm", "grad_output", tensors.grad_output, shape, state.strides.output,
               state.schedule.type);
  check_tensor("norm", "input", tensors.input, shape, state.strides.input, state.schedule.type);
  check_vector("weight", tensors.weight, shape[1], Use::kReadIfGiven);
  if (state.problem.kind == NormKind::kRunning) {
    check_vector("running_mean", tensors.running_mean, shape[1], Use::kRead);
    check_vector("running_variance", tensors.running_variance, shape[1], Use::kRead);
  } else {
    check_vector("mean", tensors.mean, state.statistics, Use::kRead);
    check_vector("inverse_deviation", tensors.inverse_deviation, state.statistics, Use::kRead);
  }
  if (tensors.grad_input.data != nullptr) {
    check_tensor("norm", "grad_input", tensors.grad_input, shape, state.strides.grad_input,
                 state.schedule.type);
  }
  check_vector("grad_weight", tensors.grad_weight, shape[1], Use::kWrittenIfGiven);
  check_vector("grad_bias", tensors.grad_bias, shape[1], Use::kWrittenIfGiven);
  NormBackward all = tensors;
  slabs::StandIns stand_ins("norm", state.machine, resources.executor);
  const bool is_running = state.problem.kind == NormKind::kRunning;
  stand_ins.replace(all.weight);
  stand_ins.replace(is_running ? all.running_mean : all.mean);
  stand_ins.replace(is_running ? all.running_variance : all.inverse_deviation);
  stand_ins.replace(all.grad_weight);
  stand_ins.replace(all.grad_bias);
  state.run(norm::backward, all, fusion, resources);
  stand_ins.finish();
}

}  // namespace cliffless
