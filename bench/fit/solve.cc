#include "fit/solve.h"

#include <algorithm>
#include <cmath>

#include "cpu/conv/candidates.h"
#include "cpu/cost/model.h"

namespace cliffless::bench {
namespace {

// Choices are blurred over estimates this near, which makes the regret smooth.
constexpr double kBlur = 0.04;
// Beside the regret: the weights of the estimates' error, and of each rate's move.
constexpr double kErrorWeight = 0.25;
constexpr double kMoveWeight = 4e-4;
// A plan this much slower than the best says little about the rates that matter.
constexpr double kFarBehind = 1.5;

// Noise would otherwise push shares past the whole, and make penalties into gains.
bool is_physical(double cost::Rates::* rate, double value) {
  using cost::Rates;
  const auto among = [&](std::initializer_list<double Rates::*> some) {
    return std::ranges::count(some, rate) > 0;
  };
  if (among({&Rates::exposed_load, &Rates::exposed_memory, &Rates::added_worker}))
    return value <= 1;
  return value >= 1 || !among({&Rates::masked, &Rates::streamed, &Rates::strided,
                               &Rates::aliased_pixels, &Rates::aliased_planes});
}

std::vector<double> estimates_of(const Sample& sample) {
  std::vector<double> cycles;
  cycles.reserve(sample.plans.size());
  for (const ConvPlan& plan : sample.plans) cycles.push_back(ConvPlanner::estimate(plan));
  return cycles;
}

double log_error(const Sample& sample, std::size_t plan, double cycles, const cost::Rates& rates) {
  const Machine& machine = Machine::current();
  const cost::Model model(machine, kernels::table(machine.isa), &rates);
  return std::abs(
      std::log(model.seconds(rates.task + cycles, sample.workers[plan]) / sample.seconds[plan]));
}

double loss_of(const Sample& sample, const cost::Rates& rates) {
  const std::vector<double> cycles = estimates_of(sample);
  const double least = std::ranges::min(cycles);
  const double best = std::ranges::min(sample.seconds);
  double chances = 0;
  double regret = 0;
  double near_plans = 0;
  double error = 0;
  for (std::size_t plan = 0; plan < cycles.size(); ++plan) {
    const double chance = std::pow(least / cycles[plan], 1 / kBlur);
    chances += chance;
    regret += chance * std::log(sample.seconds[plan] / best);
    if (sample.seconds[plan] > kFarBehind * best) continue;
    ++near_plans;
    error += log_error(sample, plan, cycles[plan], rates);
  }
  return regret / chances + kErrorWeight * error / near_plans;
}

}  // namespace

Quality judge(const std::vector<Sample>& samples, const cost::Rates& rates) {
  Quality sum{};
  for (const Sample& sample : samples) {
    const std::vector<double> cycles = estimates_of(sample);
    const auto chosen = static_cast<std::size_t>(std::ranges::min_element(cycles) - cycles.begin());
    const double regret = sample.seconds[chosen] / std::ranges::min(sample.seconds);
    sum.regret += std::log(regret);
    sum.share_close += regret <= 1.1 ? 1 : 0;
    sum.error += log_error(sample, chosen, cycles[chosen], rates);
  }
  const double count = real(std::ssize(samples));
  return {std::exp(sum.regret / count), sum.share_close / count, std::exp(sum.error / count)};
}

void solve(const std::vector<Sample>& samples, cost::Rates& rates) {
#define CLIFFLESS_POINT_AT(name) &cost::Rates::name,
  std::vector<double cost::Rates::*> free{CLIFFLESS_FOR_EACH_RATE(CLIFFLESS_POINT_AT)};
#undef CLIFFLESS_POINT_AT
  // The FMA is the unit of the others. The cost of a fork also decides which plans there are.
  std::erase(free, &cost::Rates::fma);
  std::erase(free, &cost::Rates::fork);

  const cost::Rates start = rates;
  const auto loss = [&] {
    double sum = 0;
    for (const Sample& sample : samples) sum += loss_of(sample, rates);
    double moved = 0;
    for (const auto rate : free) moved += std::pow(std::log(rates.*rate / start.*rate), 2);
    return sum / real(std::ssize(samples)) + kMoveWeight * moved;
  };
  // One rate at a time, in ever finer steps.
  double least = loss();
  for (const double step : {1.3, 1.3, 1.12, 1.12, 1.12, 1.05, 1.05, 1.05, 1.02, 1.02}) {
    for (const auto rate : free) {
      for (const double factor : {step, 1 / step}) {
        const double first = rates.*rate;
        double kept = first;
        while (is_physical(rate, rates.*rate *= factor)) {
          const double tried = loss();
          if (!(tried < least)) break;
          least = tried;
          kept = rates.*rate;
        }
        rates.*rate = kept;
        if (kept != first) break;
      }
    }
  }
}

}  // namespace cliffless::bench
