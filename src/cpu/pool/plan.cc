// Checks a call against its plan, and runs the plan's schedule.

#include "base/call.h"
#include "base/hidden.h"
#include "base/text.h"
#include "cpu/pool/job.h"
#include "cpu/pool/short.h"

namespace cliffless {
namespace {

const char* name_of(PoolPass pass) { return pass == PoolPass::kForward ? "forward" : "grad_input"; }

}  // namespace

struct CLIFFLESS_HIDDEN PoolPlan::State {
  State(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides, NumberType type,
        const Machine& machine)
      : problem(problem),
        pass(pass),
        strides(strides),
        type(type),
        isa(machine.isa),
        input_shape(problem.input_shape()),
        output_shape(problem.output_shape()),
        allows_short_indices(problem.allows_short_indices()) {
    check_machine("pool", machine);
    check_not_float64("pool", type);
    const bool is_forward = pass == PoolPass::kForward;
    check_strides("pool", "the input", input_shape, strides.input, !is_forward);
    check_strides("pool", "the output", output_shape, strides.output, is_forward);
    if (problem.kind == PoolKind::kAverage) {
      if (has_indices()) fail("pool: average pooling has no indices, but their strides are given");
    } else if (has_indices() || pass == PoolPass::kGradInput) {
      check_strides("pool", "the tensor of indices", output_shape, strides.indices, is_forward);
    }
    if (problem.batch == 0) return;
    if (is_short(type)) {
      slabs = pool::plan_short(problem, pass, strides, type, machine);
      return;
    }
    const pool::Job job(problem, pass, strides, machine);
    schedule = pool::running_max(job);
    if (schedule == nullptr) {
      schedule = pool::suits_gather(job) ? pool::gather(job) : pool::scatter(job);
    }
    workers = static_cast<int>(std::min<Index>(job.workers, schedule->tasks()));
    worker_bytes = round_up(schedule->worker_bytes(), kLineBytes);
  }

  bool has_indices() const { return strides.indices.size() > 0; }

  std::size_t workspace_bytes() const {
    if (slabs != nullptr) return slabs->workspace_bytes();
    return static_cast<std::size_t>(workers * worker_bytes + kLineBytes);
  }

  std::string describe() const {
    if (slabs != nullptr) return slabs->describe();
    if (schedule == nullptr) return "nothing to compute";
    return text(schedule->describe(), ", ", counted(schedule->tasks(), "task"), ", ",
                to_string(isa));
  }

  // The kernels of the gradient only read their winners.
  template <class T>
  kernels::Winners winners(const TensorView<T>& indices) const {
    if (!has_indices()) fail("pool: indices were given, but the plan has no strides for them");
    check_tensor("pool", "indices", indices, output_shape, strides.indices);
    if constexpr (sizeof(T) == sizeof(Index)) {
      return {.full = const_cast<Index*>(indices.data)};
    } else {
      if (!allows_short_indices) fail("pool: the windows span too much for short indices");
      return {.low = const_cast<std::uint16_t*>(indices.data)};
    }
  }

  void run(PoolPass called, const ConstTensor& source, const Tensor& result,
           const kernels::Winners& winners, const Resources& resources) const {
    if (called != pass) {
      fail("pool: ", name_of(called), "() was called on a plan for ", name_of(pass));
    }
    if (pass == PoolPass::kForward) {
      check_tensor("pool", "input", source, input_shape, strides.input, type);
      check_tensor("pool", "output", result, output_shape, strides.output, type);
    } else {
      check_tensor("pool", "grad_output", source, output_shape, strides.output, type);
      check_tensor("pool", "grad_input", result, input_shape, strides.input, type);
    }
    check_resources("pool", resources, workspace_bytes(), isa);
    if (problem.batch == 0) return;
    if (has_indices() && !winners.exist()) fail("pool: the plan needs indices, but got none");
    if (slabs != nullptr) {
      std::array tensors{const_cast<float*>(source.data), result.data,
                         reinterpret_cast<float*>(winners.full),
                         reinterpret_cast<float*>(winners.low)};
      if (pass != PoolPass::kForward) std::swap(tensors[0], tensors[1]);
      return slabs->run(tensors, resources);
    }
    const CallLog log;
    const Arena arena(resources.workspace.data());
    const bool only_compares = problem.kind == PoolKind::kMax && pass == PoolPass::kForward;
    Team(resources.executor, workers).share(schedule->tasks(), [&](int worker, TaskQueue& queue) {
      const KernelFloatMode mode(only_compares ? Subnormals::kKept : Subnormals::kFlushed);
      schedule->work({source.data, result.data, winners}, queue,
                     arena.for_worker(worker, worker_bytes));
    });
    if (log.is_on()) log.write(problem.to_string(), name_of(pass), describe());
  }

  PoolProblem problem;
  PoolPass pass;
  PoolStrides strides;
  NumberType type;
  Isa isa;
  Dims input_shape;
  Dims output_shape;
  bool allows_short_indices;
  std::unique_ptr<pool::Schedule> schedule;  // Null for an empty batch.
  std::unique_ptr<Operation> slabs;          // Takes its place for a short type.
  int workers = 1;
  Index worker_bytes = 0;
};

PoolPlan::PoolPlan(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
                   const Machine& machine)
    : PoolPlan(problem, pass, strides, NumberType::kFloat32, machine) {}

PoolPlan::PoolPlan(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
                   NumberType type, const Machine& machine)
    : state_(std::make_shared<State>(problem, pass, strides, type, machine)) {}

std::size_t PoolPlan::workspace_bytes() const { return state_->workspace_bytes(); }
std::string PoolPlan::describe() const { return state_->describe(); }

void PoolPlan::forward(const ConstTensor& input, const Tensor& output,
                       const Resources& resources) const {
  state_->run(PoolPass::kForward, input, output, {}, resources);
}

void PoolPlan::forward(const ConstTensor& input, const Tensor& output,
                       const TensorView<Index>& indices, const Resources& resources) const {
  state_->run(PoolPass::kForward, input, output, state_->winners(indices), resources);
}

void PoolPlan::forward(const ConstTensor& input, const Tensor& output,
                       const TensorView<std::uint16_t>& indices, const Resources& resources) const {
  state_->run(PoolPass::kForward, input, output, state_->winners(indices), resources);
}

void PoolPlan::grad_input(const ConstTensor& grad_output, const Tensor& grad_input,
                          const Resources& resources) const {
  state_->run(PoolPass::kGradInput, grad_output, grad_input, {}, resources);
}

void PoolPlan::grad_input(const ConstTensor& grad_output, const TensorView<const Index>& indices,
                          const Tensor& grad_input, const Resources& resources) const {
  state_->run(PoolPass::kGradInput, grad_output, grad_input, state_->winners(indices), resources);
}

void PoolPlan::grad_input(const ConstTensor& grad_output,
                          const TensorView<const std::uint16_t>& indices, const Tensor& grad_input,
                          const Resources& resources) const {
  state_->run(PoolPass::kGradInput, grad_output, grad_input, state_->winners(indices), resources);
}

}  // namespace cliffless
