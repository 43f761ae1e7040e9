// The arithmetic between the sweeps: from sums to statistics, and from those to coefficients.

#include "cpu/norm/passes.h"

#include <cmath>
#include <limits>

#include "cpu/norm/sweep.h"

namespace cliffless::norm {
namespace {

// Squares are summed about a guess at the mean. If its squared error exceeds this many variances,
// too many bits cancel, and they are summed again about the mean that was found.
constexpr double kWorstGuess = 8;
// Summing a mean rounds it as much as storing a value of this many deviations would.
constexpr double kSummingDeviations = 8;

template <class T>
T& at(const TensorView<T>& vector, Index i) {
  return vector.data[i * vector.strides[0]];
}

float value_or(const ConstTensor& vector, Index i, float otherwise) {
  return vector.data != nullptr ? at(vector, i) : otherwise;
}

float running_inverse_deviation(float variance, const Schedule& schedule) {
  return 1 / std::sqrt(variance + static_cast<float>(schedule.epsilon));
}

// The index of a unit's first set among the statistics.
Index first_set(const Schedule& schedule, const Unit& unit) {
  return (unit.sample * schedule.channels + unit.channels.begin) / schedule.set_channels;
}

double sum_of(const double* values, Index count) {
  double sum = values[0];
  for (Index i = 1; i < count; ++i) sum += values[i];
  return sum;
}

struct Moments {
  double mean;
  double variance;
};

// What a worker keeps for its unit.
struct UnitState {
  UnitState(const Schedule& schedule, Arena& arena)
      : unit(schedule, arena),
        moments(arena.take<Moments>(schedule.unit_channels / schedule.set_channels)),
        guesses(arena.take<float>(schedule.unit_channels / schedule.set_channels)) {}

  Unit unit;
  Moments* moments;
  float* guesses;
};

// Calls body(state, part of the samples) for each unit. Those of a job come in order.
template <class Body>
void for_each_unit(const Schedule& s, const Team& team, Arena arena, const Body& body) {
  const auto run_job = [&](UnitState& state, Index job) {
    const Index part = job / s.channel_blocks;
    const Range samples = even_part(part, s.sample_parts, s.samples);
    state.unit.channels = piece(job % s.channel_blocks, s.unit_channels, s.channels);
    for (Index sample = samples.begin; sample < samples.end; ++sample) {
      state.unit.sample = sample;
      body(state, part);
    }
  };
  if (s.shares_units) {
    UnitState state(s, arena);
    // A thread inherits its maker's floating-point mode, so none may be made once ours is set.
    team.for_each(team.workers(), [](Index) {});
    const KernelFloatMode mode;
    state.unit.staff(&team, arena);
    for (Index job = 0; job < s.jobs(); ++job) run_job(state, job);
    return;
  }
  const Index bytes = bytes_of<UnitState>(s) + bytes_of<Scratch>(s);
  team.share(s.jobs(), [&](int worker, TaskQueue& queue) {
    Arena own = arena.for_worker(worker, bytes);
    UnitState state(s, own);
    state.unit.staff(nullptr, own);
    for (Index job = 0; queue.claim(job);) run_job(state, job);
  });
}

// Sums about the guesses, and fills in the moments. False if it had to correct a guess.
bool measure(const Schedule& s, const float* input, UnitState& state) {
  Unit& unit = state.unit;
  const Index width = s.set_channels;
  const Index sets = unit.channels.size() / width;
  for (Index set = 0; set < sets; ++set) {
    std::fill_n(unit.center + set * width, width, state.guesses[set]);
  }
  unit.reduce({.in = input});
  const double share = 1 / s.set_size;
  bool is_accurate = true;
  for (Index set = 0; set < sets; ++set) {
    const double error = sum_of(unit.sums[0] + set * width, width) * share;
    const double variance = sum_of(unit.sums[1] + set * width, width) * share - error * error;
    state.moments[set] = {state.guesses[set] + error, std::max(variance, 0.0)};
    if (error * error > kWorstGuess * variance) {
      state.guesses[set] = static_cast<float>(state.moments[set].mean);
      is_accurate = false;
    }
  }
  return is_accurate;
}

void find_moments(const Schedule& s, const float* input, UnitState& state) {
  const Unit& unit = state.unit;
  for (Index set = 0, c = unit.channels.begin; c < unit.channels.end; ++set, c += s.set_channels) {
    const Index first = unit.sample * s.in.sample_step + c * s.in.channel_step;
    double sum = 0;
    for (const Index probe : s.probes) sum += s.in.value_at(*s.table, input, first + probe);
    state.guesses[set] = static_cast<float>(sum / Schedule::kProbes);
  }
  if (!measure(s, input, state)) measure(s, input, state);
}

void move_towards(const Tensor& running, Index i, double value, double momentum) {
  if (running.data == nullptr) return;
  at(running, i) = static_cast<float>(momentum * value + (1 - momentum) * at(running, i));
}

void forward_from_moments(const Schedule& s, const NormForward& t, UnitState& state) {
  Unit& unit = state.unit;
  const Index first = first_set(s, unit);
  const double unbiasing = s.set_size / (s.set_size - 1);
  for (Index set = 0, c = 0; c < unit.channels.size(); ++set) {
    const auto [mean, variance] = state.moments[set];
    double inverse = 1 / std::sqrt(variance + s.epsilon);
    if (s.kind == NormKind::kBatch) {
      if (variance + s.epsilon == 0) inverse = 0;  // As in PyTorch.
      move_towards(t.running_mean, first + set, mean, t.momentum);
      move_towards(t.running_variance, first + set, variance * unbiasing, t.momentum);
    }
    const auto center = static_cast<float>(mean);
    if (t.mean.data != nullptr) at(t.mean, first + set) = center;
    if (t.inverse_deviation.data != nullptr) {
      at(t.inverse_deviation, first + set) = static_cast<float>(inverse);
    }
    // What float32 loses of the mean goes into the shift.
    const auto lost = static_cast<float>(mean - center);
    for (const Index end = c + s.set_channels; c < end; ++c) {
      const Index channel = unit.channels.begin + c;
      const float scale = value_or(t.weight, channel, 1) * static_cast<float>(inverse);
      unit.center[c] = center;
      unit.scale[c] = scale;
      unit.shift[c] = value_or(t.bias, channel, 0) - lost * scale;
    }
  }
}

void forward_from_running(const Schedule& s, const NormForward& t, Unit& unit) {
  for (Index c = 0; c < unit.channels.size(); ++c) {
    const Index channel = unit.channels.begin + c;
    unit.center[c] = at(t.running_mean, channel);
    unit.scale[c] = value_or(t.weight, channel, 1) *
                    running_inverse_deviation(at(t.running_variance, channel), s);
    unit.shift[c] = value_or(t.bias, channel, 0);
  }
}

// The gradients of the weight and the bias, by part of the samples and then by channel.
struct Totals {
  Totals(const Schedule& schedule, Arena& arena)
      : weight(arena.take<double>(schedule.sample_parts * schedule.channels)),
        bias(arena.take<double>(schedule.sample_parts * schedule.channels)) {}

  double* weight;
  double* bias;
};

// With d = input - mean, and averages over a set,
//   grad_input = inverse * (weight * grad - avg(weight * grad)
//                           - d * inverse² * avg(weight * grad * d)).
void backward_from_moments(const Schedule& s, const NormBackward& t, const Fusion& fusion,
                           Unit& unit, const Totals& totals, Index first_total) {
  const Index first = first_set(s, unit);
  const Index width = s.set_channels;
  const Index sets = unit.channels.size() / width;
  for (Index set = 0; set < sets; ++set) {
    std::fill_n(unit.center + set * width, width, at(t.mean, first + set));
  }
  for (Index c = 0; fusion.gated != nullptr && c < unit.channels.size(); ++c) {
    const Index channel = unit.channels.begin + c;
    unit.scale[c] = value_or(t.weight, channel, 1) * at(t.inverse_deviation, first + c / width);
    unit.shift[c] = value_or(fusion.bias, channel, 0);
  }
  unit.reduce({t.input.data, t.grad_output.data}, fusion);
  const double share = 1 / s.set_size;
  for (Index set = 0; set < sets; ++set) {
    const float center = at(t.mean, first + set);
    const double inverse = at(t.inverse_deviation, first + set);
    // The sums tell what the mean lost to float32, as it was summed and as it was stored.
    const double rounding = (std::abs(center) + kSummingDeviations / std::abs(inverse)) *
                            std::numeric_limits<float>::epsilon();
    const double lost =
        std::clamp(sum_of(unit.sums[0] + set * width, width) * share, -rounding, rounding);
    double grad_sum = 0;
    double product_sum = 0;
    for (Index c = set * width; c < (set + 1) * width; ++c) {
      const double weight = value_or(t.weight, unit.channels.begin + c, 1);
      const double grad = unit.sums[2][c];
      const double product = (unit.sums[1][c] - lost * grad) * inverse;
      totals.weight[first_total + c] += product;
      totals.bias[first_total + c] += grad;
      grad_sum += weight * grad;
      product_sum += weight * product;
      unit.grad_scale[c] = static_cast<float>(weight * inverse);
    }
    const double scale = -product_sum * share * inverse * inverse;
    const double shift = -grad_sum * share * inverse - lost * scale;
    for (Index c = set * width; c < (set + 1) * width; ++c) {
      unit.center[c] = center;
      unit.scale[c] = static_cast<float>(scale);
      unit.shift[c] = static_cast<float>(shift);
    }
  }
  const float* const grad = fusion.gated != nullptr ? fusion.gated : t.grad_output.data;
  if (t.grad_input.data != nullptr) unit.apply({t.input.data, grad, t.grad_input.data});
}

void backward_from_running(const Schedule& s, const NormBackward& t, Unit& unit,
                           const Totals& totals) {
  const bool needs_sums = t.grad_weight.data != nullptr || t.grad_bias.data != nullptr;
  const Index first = unit.channels.begin;
  if (needs_sums) {
    for (Index c = 0; c < unit.channels.size(); ++c) unit.center[c] = at(t.running_mean, first + c);
    unit.reduce({t.input.data, t.grad_output.data});
  }
  for (Index c = 0; c < unit.channels.size(); ++c) {
    const float inverse = running_inverse_deviation(at(t.running_variance, first + c), s);
    if (needs_sums) {
      totals.weight[first + c] = unit.sums[1][c] * inverse;
      totals.bias[first + c] = unit.sums[2][c];
    }
    unit.center[c] = unit.shift[c] = 0;
    unit.scale[c] = value_or(t.weight, first + c, 1) * inverse;
  }
  if (t.grad_input.data != nullptr) unit.apply({nullptr, t.grad_output.data, t.grad_input.data});
}

void write_totals(const Schedule& s, double* totals, const Tensor& result) {
  if (result.data == nullptr) return;
  for (Index part = 1; part < s.sample_parts; ++part) {
    for (Index c = 0; c < s.channels; ++c) totals[c] += totals[part * s.channels + c];
  }
  for (Index c = 0; c < s.channels; ++c) at(result, c) = static_cast<float>(totals[c]);
}

}  // namespace

Index workspace_bytes(const Schedule& schedule, NormPass pass) {
  return (pass == NormPass::kBackward ? bytes_of<Totals>(schedule) : 0) + kLineBytes +
         (schedule.shares_units ? 1 : schedule.workers) * bytes_of<UnitState>(schedule) +
         schedule.workers * bytes_of<Scratch>(schedule);
}

void forward(const Schedule& schedule, const NormForward& tensors, const Fusion& fusion,
             const Team& team, Arena arena) {
  for_each_unit(schedule, team, arena, [&](UnitState& state, Index) {
    if (schedule.kind == NormKind::kRunning) {
      forward_from_running(schedule, tensors, state.unit);
    } else {
      find_moments(schedule, tensors.input.data, state);
      forward_from_moments(schedule, tensors, state);
    }
    state.unit.apply({.in = tensors.input.data, .out = tensors.output.data}, fusion);
  });
}

void backward(const Schedule& schedule, const NormBackward& tensors, const Fusion& fusion,
              const Team& team, Arena arena) {
  if (!tensors.grad_input.data && !tensors.grad_weight.data && !tensors.grad_bias.data) return;
  const Totals totals(schedule, arena);
  for_each_unit(schedule, team, arena, [&](UnitState& state, Index part) {
    Unit& unit = state.unit;
    if (schedule.kind == NormKind::kRunning) {
      return backward_from_running(schedule, tensors, unit, totals);
    }
    const Index first_total = part * schedule.channels + unit.channels.begin;
    if (unit.sample == even_part(part, schedule.sample_parts, schedule.samples).begin) {
      std::fill_n(totals.weight + first_total, unit.channels.size(), 0.0);
      std::fill_n(totals.bias + first_total, unit.channels.size(), 0.0);
    }
    backward_from_moments(schedule, tensors, fusion, unit, totals, first_total);
  });
  const KernelFloatMode mode;
  write_totals(schedule, totals.weight, tensors.grad_weight);
  write_totals(schedule, totals.bias, tensors.grad_bias);
}

}  // namespace cliffless::norm
