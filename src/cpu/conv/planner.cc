// Weighs every schedule that applies, by its estimate for one core, so that the choice does not
// depend on the number of threads.

#include <algorithm>
#include <cmath>

#include "base/call.h"
#include "base/settings.h"
#include "cpu/conv/candidates.h"
#include "cpu/conv/plan_state.h"
#include "cpu/conv/staging/tile_copy.h"

namespace cliffless {
namespace {

using conv::Schedule;
using conv::Schedules;

// Checks the strides of a tensor that the pass touches; those of any other become zeros.
Dims checked_strides(const char* name, const Dims& shape, const Dims& strides, bool is_used,
                     bool is_written) {
  if (is_used) check_strides("conv", name, shape, strides, is_written);
  Dims checked = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    checked[axis] = is_used && shape[axis] > 1 ? strides[axis] : 0;
  }
  return checked;
}

// The pointwise problem whose weight gradient, over an output of ones, is the bias gradient.
conv::Correlation lower_bias_grad(const Dims& shape, const Dims& strides) {
  ConvProblem problem{.batch = shape[0], .in_channels = shape[1]};
  Dims zeros{0, 0};
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    problem.axes.push_back({.input = shape[axis]});
    zeros.push_back(0);
  }
  conv::Correlation lowered = conv::lower(problem, ConvPass::kGradWeight, {strides, zeros, zeros});
  lowered.weight.step[conv::kIn] = 1;
  return lowered;
}

// A sum holds a term many times where both operands are broadcast along its axes. It is then cut
// into as many parts as each has terms.
std::optional<Index> short_sum_for(const conv::Correlation& problem, ConvPass pass) {
  constexpr double kHarmlessRepeats = 16;
  const bool is_grad = pass == ConvPass::kGradWeight;
  const conv::Layout& other = is_grad ? problem.out : problem.weight;
  const conv::Extents summed =
      is_grad ? problem.extents() : conv::weight_extents(problem, problem.extents());
  double terms = 1;
  double repeats = 1;
  for (const int dim : {conv::kBatch, conv::kDepth, conv::kHeight, conv::kWidth, conv::kIn}) {
    if (is_grad && dim == conv::kIn) continue;
    terms *= real(summed[dim]);
    if (problem.in[dim] == 0 && other[dim] == 0) repeats *= real(summed[dim]);
  }
  if (repeats <= kHarmlessRepeats) return std::nullopt;
  return static_cast<Index>(std::max(std::sqrt(terms), kHarmlessRepeats));
}

// The schedules that fit, cheapest first.
Schedules weigh(const conv::Job& job, ConvPass pass, bool allows_winograd) {
  Schedules schedules;
  if (pass == ConvPass::kGradBias) {
    schedules.push_back(conv::make_bias_grad(job));
  } else if (job.short_sum) {
    (pass == ConvPass::kGradWeight ? conv::add_channel_lanes_grad : conv::add_channel_lanes)(
        job, schedules);
  } else if (pass == ConvPass::kGradWeight) {
    conv::add_channel_lanes_grad(job, schedules);
    conv::add_pixel_lanes_grad(job, schedules);
    conv::add_input_lanes_grad(job, schedules);
    conv::add_packed_grad(job, schedules);
    conv::add_bands_grad(job, schedules);
    if (allows_winograd) conv::add_winograd_grad(job, schedules);
  } else {
    conv::add_channel_lanes(job, schedules);
    conv::add_pixel_lanes(job, schedules);
    conv::add_input_lanes(job, schedules);
    conv::add_bands(job, schedules);
    if (allows_winograd) conv::add_winograd(job, schedules);
  }
  std::erase_if(schedules, [](const auto& schedule) { return std::isinf(schedule->cycles()); });
  std::stable_sort(schedules.begin(), schedules.end(),
                   [](const auto& a, const auto& b) { return a->cycles() < b->cycles(); });
  return schedules;
}

}  // namespace

std::unique_ptr<Schedule> conv::make_exact_grad(const Job& job) {
  Schedules schedules = weigh(job, ConvPass::kGradWeight, false);
  return std::move(*std::find_if(schedules.begin(), schedules.end(),
                                 [](const auto& schedule) { return !schedule->needs_fallback(); }));
}

std::vector<ConvPlan> ConvPlanner::candidates(const ConvProblem& problem, ConvPass pass,
                                              const ConvStrides& strides,
                                              const ConvOptions& options,
                                              const kernels::Table* table, std::size_t most) {
  const Machine& machine = options.machine;
  check_machine("conv", machine);
  ConvPlan::State common{.problem = problem,
                         .pass = pass,
                         .strides = strides,
                         .input_shape = problem.input_shape(),
                         .weight_shape = problem.weight_shape(),
                         .output_shape = problem.output_shape()};
  const bool is_bias = pass == ConvPass::kGradBias;
  const ConvStrides checked{checked_strides("the input", common.input_shape, strides.input,
                                            !is_bias, pass == ConvPass::kGradInput),
                            checked_strides("the weight", common.weight_shape, strides.weight,
                                            !is_bias, pass == ConvPass::kGradWeight),
                            checked_strides("the output", common.output_shape, strides.output, true,
                                            pass == ConvPass::kForward)};
  common.job = {is_bias ? lower_bias_grad(common.output_shape, checked.output)
                        : conv::lower(problem, pass, checked),
                machine, table != nullptr ? table : &kernels::table(machine.isa)};
  if (!is_bias) common.job.short_sum = short_sum_for(common.job.problem, pass);
  // Tiles are sized by L2, and must stay within the bound on workspace whatever its size.
  common.job.machine.l2_bytes = std::min(machine.l2_bytes, Index{4} << 20);
  const Index bias_bytes =
      pass == ConvPass::kForward || is_bias ? problem.out_channels * kFloatBytes : 0;
  common.workspace_bytes = static_cast<std::size_t>(bias_bytes + 2 * kLineBytes);
  if (problem.batch == 0) return {ConvPlan(std::make_shared<ConvPlan::State>(common))};

  const bool allows_winograd =
      options.algorithm == ConvAlgorithm::kAuto && !Settings::get().direct_only;
  Schedules weighed = weigh(common.job, pass, allows_winograd);
  const std::vector<std::shared_ptr<Schedule>> schedules(std::move_iterator(weighed.begin()),
                                                         std::move_iterator(weighed.end()));
  const auto exact = std::find_if(schedules.begin(), schedules.end(),
                                  [](const auto& schedule) { return !schedule->needs_fallback(); });
  const auto workers_of = [&](const Schedule& schedule) {
    return useful_workers(schedule.cycles(), machine.threads);
  };
  (*exact)->share(workers_of(**exact));

  std::vector<ConvPlan> plans;
  for (const auto& schedule : schedules) {
    if (plans.size() == most) break;
    auto state = std::make_shared<ConvPlan::State>(common);
    if (schedule != *exact) schedule->share(workers_of(*schedule));
    state->schedule = schedule;
    state->workers = workers_of(*schedule);
    if (schedule->needs_fallback()) state->fallback = *exact;
    const auto bytes_for = [&](const std::shared_ptr<const Schedule>& one) {
      return one == nullptr ? 0 : one->shared_bytes() + state->workers * one->worker_bytes();
    };
    state->workspace_bytes +=
        static_cast<std::size_t>(std::max(bytes_for(state->schedule), bytes_for(state->fallback)));
    plans.push_back(ConvPlan(std::move(state)));
  }
  return plans;
}

}  // namespace cliffless
