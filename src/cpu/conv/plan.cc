// Checks a call against its plan, and runs the plan's schedule.

#include <cstring>

#include "base/call.h"
#include "base/grid.h"
#include "base/text.h"
#include "cpu/conv/candidates.h"
#include "cpu/conv/plan_state.h"
#include "cpu/conv/staging/tile_copy.h"

namespace cliffless {
namespace {

void check_pass(ConvPass planned, ConvPass called) {
  if (planned == called) return;
  fail("conv: ", to_string(called), "() was called on a plan for ", to_string(planned));
}

// A vector of one value per output channel, at any stride.
void check_bias(const char* name, const ConstTensor& bias, Index channels, NumberType type) {
  const Index stride = bias.strides.size() > 0 ? bias.strides[0] : 1;
  check_tensor("conv", name, bias, {channels}, {stride}, type);
}

// The packed weights lie in the workspace. They are not kept from call to call, because they would
// go stale when an optimiser writes in place.
bool pack_and_run(const conv::Schedule& schedule, conv::Operands operands, const Team& team,
                  Arena arena) {
  float* const packed = arena.take<float>(schedule.packed_floats());
  operands.packed = packed;
  return schedule.pack(operands.other, packed, team, arena) && schedule.run(operands, team, arena);
}

}  // namespace

void ConvPlan::State::run(conv::Operands operands, Index bias_step,
                          const Resources& resources) const {
  check_resources("conv", resources, workspace_bytes, job.model.machine().isa);
  const CallLog log;

  // Schedules see the bias as dense.
  Arena arena(resources.workspace.data());
  const bool has_bias = pass == ConvPass::kForward || pass == ConvPass::kGradBias;
  float* const dense_bias = arena.take<float>(has_bias ? problem.out_channels : 0);
  const auto copy_bias = [&](const float* from, Index from_step, float* to, Index to_step) {
    kernels::StridedCopy(kernels::FarSide::kSource, {{problem.out_channels, from_step, to_step}})
        .run(job.table(), from, to);
  };
  if (operands.epilogue.bias != nullptr && bias_step != 1) {
    copy_bias(operands.epilogue.bias, bias_step, dense_bias, 1);
    operands.epilogue.bias = dense_bias;
  }
  float* const result = operands.result;
  if (pass == ConvPass::kGradBias) {
    operands.result = dense_bias;
  } else if (pass != ConvPass::kGradWeight) {
    operands.other += job.problem.weight_origin;
  }

  bool fell_back = false;
  if (chosen.schedule != nullptr) {
    const Team team(resources.executor, workers);
    fell_back = !pack_and_run(*chosen.schedule, operands, team, arena);
    ensure(!fell_back || (fallback.schedule != nullptr &&
                          pack_and_run(*fallback.schedule, operands, team, arena)),
           "a fallback takes the data that a schedule refuses");
  } else if (pass == ConvPass::kGradWeight || pass == ConvPass::kGradBias) {
    const float zero = 0;
    conv::tile_copy(kernels::FarSide::kTarget, conv::kWeightTensorSet,
                    conv::weight_extents(job.problem, job.problem.extents()), {},
                    job.problem.weight)
        .run(job.table(), &zero, operands.result);
  }
  if (pass == ConvPass::kGradBias) copy_bias(dense_bias, 1, result, bias_step);

  if (log.is_on()) {
    log.write(problem.to_string(), to_string(pass),
              describe() + (fell_back ? ", handed to a direct plan" : ""));
  }
}

void ConvPlan::State::run_other_type(const std::array<const float*, 4>& tensors, Index bias_step,
                                     const Resources& resources) const {
  check_resources("conv", resources, workspace_bytes, job.model.machine().isa);
  const CallLog log;
  std::array<float*, 4> all{};
  std::ranges::transform(tensors, all.begin(),
                         [](const float* data) { return const_cast<float*>(data); });
  float* const bias = all[2];
  const Index channels = problem.out_channels;
  Arena arena(resources.workspace.data());
  if (bias != nullptr) all[2] = arena.take<float>(2 * channels);
  const auto bytes = static_cast<std::size_t>(bytes_of(type));
  const auto copy_bias = [&](const float* from, Index from_step, float* to, Index to_step) {
    for (Index i = 0; i < channels; ++i) {
      std::memcpy(stepped(to, type, i * to_step), stepped(from, type, i * from_step), bytes);
    }
  };
  if (pass == ConvPass::kForward && bias != nullptr) copy_bias(bias, bias_step, all[2], 1);
  if (other_type != nullptr) {
    other_type->run(all, {resources.workspace.subspan(arena.bytes()), resources.executor});
  } else if (pass == ConvPass::kGradBias) {
    std::fill_n(all[2], 2 * channels, 0.0F);
  } else if (pass == ConvPass::kGradWeight) {
    const grid::Sizes steps = grid::widened(strides.weight, 0);
    grid::for_each_offset(grid::widened(weight_shape, 1), steps, steps, [&](Index at, Index) {
      std::memset(stepped(all[1], type, at), 0, bytes);
    });
  }
  if (pass == ConvPass::kGradBias) copy_bias(all[2], 1, bias, bias_step);
  if (log.is_on()) log.write(problem.to_string(), to_string(pass), describe());
}

std::string ConvPlan::State::describe() const {
  if (other_type != nullptr) return other_type->describe();
  if (chosen.schedule == nullptr) return "nothing to compute";
  return text(chosen.schedule->describe(), ", ", counted(chosen.schedule->tasks(), "task"), ", ",
              to_string(job.model.machine().isa));
}

ConvPlan::ConvPlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

ConvPlan::ConvPlan(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
                   const ConvOptions& options)
    : ConvPlan(ConvPlanner::candidates(problem, pass, strides, options, {}, 1).front()) {}

const ConvProblem& ConvPlan::problem() const { return state_->problem; }
ConvPass ConvPlan::pass() const { return state_->pass; }
const ConvStrides& ConvPlan::strides() const { return state_->strides; }
std::size_t ConvPlan::workspace_bytes() const { return state_->workspace_bytes; }
std::string ConvPlan::describe() const { return state_->describe(); }

bool ConvPlan::is_direct() const {
  if (state_->other_type != nullptr) return !describe().starts_with("Winograd");
  return state_->chosen.schedule == nullptr || state_->chosen.schedule->is_direct();
}

Index ConvPlanner::tasks(const ConvPlan& plan) {
  return plan.state_->chosen.schedule == nullptr ? 0 : plan.state_->chosen.schedule->tasks();
}

conv::TaskGraph ConvPlanner::task_graph(const ConvPlan& plan) {
  return plan.state_->chosen.schedule->task_graph(plan.state_->workers);
}

double ConvPlanner::estimate(const ConvPlan& plan) {
  return plan.state_->chosen.schedule->estimate();
}

int ConvPlanner::workers(const ConvPlan& plan) {
  return static_cast<int>(std::clamp<Index>(tasks(plan), 1, plan.state_->workers));
}

double ConvPlan::estimated_seconds() const {
  if (state_->type != NumberType::kFloat32) {
    const bool is_double = state_->type == NumberType::kFloat64;
    const ConvOptions options{state_->job.model.machine(),
                              is_direct() ? ConvAlgorithm::kDirect : ConvAlgorithm::kAuto};
    return ConvPlan(problem(), pass(), strides(), options).estimated_seconds() *
           (is_double ? 2 : 1);
  }
  const cost::Model& model = state_->job.model;
  return model.seconds(model.rates().task + state_->chosen.cycles, ConvPlanner::workers(*this));
}

void ConvPlan::forward(const ConstTensor& input, const ConstTensor& weight, const ConstTensor& bias,
                       const Tensor& output, const Resources& resources) const {
  const State& state = *state_;
  check_pass(state.pass, ConvPass::kForward);
  check_tensor("conv", "input", input, state.input_shape, state.strides.input, state.type);
  check_tensor("conv", "weight", weight, state.weight_shape, state.strides.weight, state.type);
  check_tensor("conv", "output", output, state.output_shape, state.strides.output, state.type);
  if (bias.data != nullptr) check_bias("bias", bias, state.problem.out_channels, state.type);
  if (state.type != NumberType::kFloat32) {
    return state.run_other_type({input.data, weight.data, bias.data, output.data}, bias.strides[0],
                                resources);
  }
  state.run({input.data, weight.data, output.data, {.bias = bias.data}}, bias.strides[0],
            resources);
}

void ConvPlan::grad_input(const ConstTensor& grad_output, const ConstTensor& weight,
                          const Tensor& grad_input, const Resources& resources) const {
  const State& state = *state_;
  check_pass(state.pass, ConvPass::kGradInput);
  check_tensor("conv", "grad_output", grad_output, state.output_shape, state.strides.output,
               state.type);
  check_tensor("conv", "weight", weight, state.weight_shape, state.strides.weight, state.type);
  check_tensor("conv", "grad_input", grad_input, state.input_shape, state.strides.input,
               state.type);
  if (state.type != NumberType::kFloat32) {
    return state.run_other_type({grad_input.data, weight.data, nullptr, grad_output.data}, 1,
                                resources);
  }
  state.run({grad_output.data, weight.data, grad_input.data}, 1, resources);
}

void ConvPlan::grad_weight(const ConstTensor& input, const ConstTensor& grad_output,
                           const Tensor& grad_weight, const Resources& resources) const {
  const State& state = *state_;
  check_pass(state.pass, ConvPass::kGradWeight);
  check_tensor("conv", "input", input, state.input_shape, state.strides.input, state.type);
  check_tensor("conv", "grad_output", grad_output, state.output_shape, state.strides.output,
               state.type);
  check_tensor("conv", "grad_weight", grad_weight, state.weight_shape, state.strides.weight,
               state.type);
  if (state.type != NumberType::kFloat32) {
    return state.run_other_type({input.data, grad_weight.data, nullptr, grad_output.data}, 1,
                                resources);
  }
  conv::Operands operands{input.data, grad_output.data, grad_weight.data};
  if (state.problem.transposed) std::swap(operands.in, operands.other);
  state.run(operands, 1, resources);
}

void ConvPlan::grad_bias(const ConstTensor& grad_output, const Tensor& grad_bias,
                         const Resources& resources) const {
  const State& state = *state_;
  check_pass(state.pass, ConvPass::kGradBias);
  check_tensor("conv", "grad_output", grad_output, state.output_shape, state.strides.output,
               state.type);
  check_bias("grad_bias", grad_bias, state.problem.out_channels, state.type);
  if (grad_bias.strides[0] == 0 && state.problem.out_channels > 1) {
    fail("conv: grad_bias is written, so its stride must not be zero");
  }
  if (state.type != NumberType::kFloat32) {
    return state.run_other_type({nullptr, nullptr, grad_bias.data, grad_output.data},
                                grad_bias.strides[0], resources);
  }
  state.run({grad_output.data, nullptr, grad_bias.data}, grad_bias.strides[0], resources);
}

}  // namespace cliffless
