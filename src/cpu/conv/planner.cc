// Lists the schedules that apply, and weighs them by their estimates for one core and on an
// imagined server. So the choice does not depend on the number of threads.

#include <algorithm>
#include <cmath>

#include "base/call.h"
#include "base/settings.h"
#include "base/text.h"
#include "cpu/conv/candidates.h"
#include "cpu/conv/plan_state.h"
#include "cpu/conv/staging/tile_copy.h"
#include "cpu/conv/types/plans.h"

namespace cliffless {
namespace {

using conv::Candidate;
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

Schedules list_schedules(const conv::Job& job, ConvPass pass, bool allows_winograd) {
  Schedules schedules;
  if (pass == ConvPass::kGradBias) {
    conv::add_bias_grad(job, schedules);
  } else if (job.short_sum) {
    (pass == ConvPass::kGradWeight ? conv::add_channel_lanes_grad : conv::add_channel_lanes)(
        job, schedules);
  } else if (pass == ConvPass::kGradWeight) {
    conv::add_channel_lanes_grad(job, schedules);
    conv::add_pixel_lanes_grad(job, schedules);
    conv::add_input_lanes_grad(job, schedules);
    conv::add_unfolded(job, conv::add_input_lanes_grad, schedules);
    conv::add_packed_grad(job, schedules);
    conv::add_bands_grad(job, schedules);
    if (allows_winograd) conv::add_winograd_grad(job, schedules);
  } else {
    conv::add_channel_lanes(job, schedules);
    conv::add_pixel_lanes(job, schedules);
    conv::add_input_lanes(job, schedules);
    conv::add_unfolded(job, conv::add_input_lanes, schedules);
    conv::add_bands(job, schedules);
    if (allows_winograd) conv::add_winograd(job, schedules);
  }
  return schedules;
}

// Those that fit, cheapest first.
std::vector<Candidate> weigh(const conv::Job& job, Schedules schedules) {
  std::vector<Candidate> candidates;
  for (std::unique_ptr<conv::Schedule>& schedule : schedules) {
    if (!schedule->fits()) continue;
    schedule->lay_out();
    double cycles = schedule->estimate();
    if (job.use.keeps_weights) {
      const double floats = real(std::max(schedule->packed_floats(), job.problem.weights()));
      const cost::Rates& rates = job.model.rates();
      const double cold = blocking::common::kSharedMemorySlowdown * rates.memory;
      cycles = job.model.overlapped(std::max(cycles - schedule->packing_cycles(), 0.0),
                                    floats * (job.use.has_cold_weights ? cold : rates.l3));
    }
    ensure(cycles >= 0 && std::isfinite(cycles), "an estimate is finite");
    candidates.push_back({std::move(schedule), cycles});
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& a, const Candidate& b) { return a.cycles < b.cycles; });
  return candidates;
}

const Candidate& first_exact(const std::vector<Candidate>& candidates) {
  const auto found = std::ranges::find_if(
      candidates, [](const Candidate& each) { return !each.schedule->needs_fallback(); });
  ensure(found != candidates.end(), "some schedule fits every job, and needs no fallback");
  return *found;
}

// Which candidate to take, of those that a job with that many splits has.
struct Choice {
  Index least_splits = 1;
  std::size_t rank = 0;
};

// The cheapest that keeps a server busy, or failing that, the one that is quickest there.
Choice choose_for_server(conv::Job job, ConvPass pass, bool allows_winograd, double least_cycles) {
  using namespace blocking::server;
  Machine server = job.model.machine();
  server.threads = conv::kServerCores;
  while (server.threads * kBusyCycles > least_cycles && server.threads > 1) server.threads /= 4;
  if (server.threads < 16 || least_cycles > kAmpleCycles) return {};
  job.model = {server, job.table(), &job.model.rates()};
  Choice best;
  double most_cycles = kMostSlowdown * least_cycles;
  double quickest = HUGE_VAL;
  const Index most_splits = pass == ConvPass::kGradWeight ? 2 * server.threads : 1;
  for (; job.least_splits <= most_splits; job.least_splits *= 2) {
    const std::vector<Candidate> candidates =
        weigh(job, list_schedules(job, pass, allows_winograd));
    if (candidates.front().cycles >= most_cycles) break;
    for (std::size_t rank = 0; rank < candidates.size(); ++rank) {
      const auto& [schedule, cycles] = candidates[rank];
      if (cycles >= most_cycles) break;
      schedule->share(server.threads);
      const double time = conv::replay(schedule->task_graph(server.threads), job.model);
      const bool is_efficient = cycles >= kEfficiency * server.threads * time;
      if (!is_efficient && time >= quickest) continue;
      best = {job.least_splits, rank};
      quickest = is_efficient ? 0 : time;
      if (is_efficient) most_cycles = cycles;
    }
    if (most_cycles == least_cycles) break;
  }
  return best;
}

// The chosen one first.
std::vector<Candidate> rank_candidates(conv::Job& job, ConvPass pass, bool allows_winograd) {
  std::vector<Candidate> candidates = weigh(job, list_schedules(job, pass, allows_winograd));
  const Choice choice = choose_for_server(job, pass, allows_winograd, candidates.front().cycles);
  if (choice.least_splits > 1) {
    job.least_splits = choice.least_splits;
    candidates = weigh(job, list_schedules(job, pass, allows_winograd));
  }
  const auto chosen = candidates.begin() + static_cast<std::ptrdiff_t>(choice.rank);
  std::rotate(candidates.begin(), chosen, chosen + 1);
  return candidates;
}

Index bytes_for(const Candidate& candidate, int workers, conv::Use use) {
  if (candidate.schedule == nullptr) return 0;
  const conv::Schedule& schedule = *candidate.schedule;
  ensure(schedule.tasks() > 0, "a schedule has a task");
  const Index packed = use.keeps_weights ? 0 : schedule.packed_floats();
  return round_up(packed * kFloatBytes, kLineBytes) + schedule.shared_bytes() +
         workers * schedule.worker_bytes();
}

}  // namespace

Candidate conv::exact_weight_grad(const Job& job) {
  return first_exact(weigh(job, list_schedules(job, ConvPass::kGradWeight, false)));
}

std::vector<ConvPlan> ConvPlanner::candidates(const ConvProblem& problem, ConvPass pass,
                                              const ConvStrides& strides,
                                              const ConvOptions& options,
                                              PlannerOverrides overrides, std::size_t most) {
  Machine machine = options.machine;
  check_machine("conv", machine);
  const cost::Rates& rates =
      overrides.rates != nullptr ? *overrides.rates : cost::rates_of(machine);
  // Tiles are sized by L2, and must stay within the bound on workspace whatever its size.
  machine.l2_bytes = std::min(machine.l2_bytes, Index{4} << 20);
  const cost::Model model(
      machine, overrides.table != nullptr ? *overrides.table : kernels::table(machine.isa), &rates);
  ConvPlan::State common{.problem = problem,
                         .pass = pass,
                         .strides = strides,
                         .input_shape = problem.input_shape(),
                         .weight_shape = problem.weight_shape(),
                         .output_shape = problem.output_shape(),
                         .job = {.model = model, .use = overrides.use}};
  const bool is_bias = pass == ConvPass::kGradBias;
  const ConvStrides checked{checked_strides("the input", common.input_shape, strides.input,
                                            !is_bias, pass == ConvPass::kGradInput),
                            checked_strides("the weight", common.weight_shape, strides.weight,
                                            !is_bias, pass == ConvPass::kGradWeight),
                            checked_strides("the output", common.output_shape, strides.output, true,
                                            pass == ConvPass::kForward)};
  common.job.problem = is_bias ? lower_bias_grad(common.output_shape, checked.output)
                               : conv::lower(problem, pass, checked);
  if (!is_bias) common.job.short_sum = short_sum_for(common.job.problem, pass);
  const Index bias_bytes =
      pass == ConvPass::kForward || is_bias ? problem.out_channels * kFloatBytes : 0;
  common.workspace_bytes = static_cast<std::size_t>(bias_bytes + 2 * kLineBytes);
  common.type = options.type;
  if (options.type != NumberType::kFloat32) {
    if (problem.batch > 0) {
      common.other_type = options.type == NumberType::kFloat64
                              ? conv::plan_float64(common.job, pass, problem.transposed)
                              : conv::plan_short(problem, pass, checked, options);
    }
    common.workspace_bytes =
        2 * common.workspace_bytes + (common.other_type ? common.other_type->workspace_bytes() : 0);
    return {ConvPlan(std::make_shared<ConvPlan::State>(common))};
  }
  if (problem.batch == 0) return {ConvPlan(std::make_shared<ConvPlan::State>(common))};

  const bool allows_winograd =
      options.algorithm == ConvAlgorithm::kAuto && !Settings::get().direct_only;
  const std::vector<Candidate> candidates = rank_candidates(common.job, pass, allows_winograd);
  const Candidate& exact = first_exact(candidates);
  exact.schedule->share(model.useful_workers(exact.cycles));

  std::vector<ConvPlan> plans;
  for (const Candidate& candidate : candidates) {
    if (plans.size() == most) break;
    auto state = std::make_shared<ConvPlan::State>(common);
    state->workers = model.useful_workers(candidate.cycles);
    if (&candidate != &exact) candidate.schedule->share(state->workers);
    state->chosen = candidate;
    if (candidate.schedule->needs_fallback()) state->fallback = exact;
    state->workspace_bytes += static_cast<std::size_t>(
        std::max(bytes_for(state->chosen, state->workers, overrides.use),
                 bytes_for(state->fallback, state->workers, overrides.use)));
    plans.push_back(ConvPlan(std::move(state)));
  }
  return plans;
}

}  // namespace cliffless
