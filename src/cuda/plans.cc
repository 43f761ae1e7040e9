#include "cuda/plans.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>
#include <utility>

#include "base/arithmetic.h"

namespace cliffless::cuda {
namespace {

constexpr Index kMostThreads = std::numeric_limits<int>::max();
constexpr Index kLongestAxis = 1 << 29;    // So that a position with its padding fits an int.
constexpr Index kFewestLaneChannels = 16;  // With fewer, most of a warp would idle.
constexpr Index kLongestWindow = 64;       // Registers. Longer ones spill on sm_100.
constexpr Index kFewestSamplesInRun = 4;
constexpr Index kBlocksToFill = 8;     // For each multiprocessor.
constexpr Index kRunsToRepaySum = 4;   // For each thread of a weight's gradient.
constexpr Index kWidestResident = 96;  // An LSTM's weight then takes over half of all registers.
constexpr Index kWidthMultiple = 16;   // Fewer variants to compile.

std::string define(std::initializer_list<std::pair<const char*, Index>> macros) {
  std::string lines;
  for (const auto& [name, value] : macros) {
    lines.append("#define ").append(name).append(" ").append(std::to_string(value)).append("\n");
  }
  return lines;
}

// From the last spatial axis to the batch.
std::array<DepthwiseAxis, 4> axes_of(const ConvProblem& problem, bool is_flipped,
                                     const ConvStrides& strides, long long& first_tap) {
  const Dims& source = is_flipped ? strides.output : strides.input;
  const Dims& result = is_flipped ? strides.input : strides.output;
  const Dims outputs = problem.output_shape();
  std::array<DepthwiseAxis, 4> axes;
  for (std::size_t index = 0; index < problem.axes.size(); ++index) {
    const ConvAxis& given = problem.axes[index];
    DepthwiseAxis& axis = axes[problem.axes.size() - 1 - index];
    axis = {.outputs = static_cast<int>(outputs[2 + index]),
            .sources = static_cast<int>(given.input),
            .taps = static_cast<int>(given.kernel),
            .step = static_cast<int>(given.stride),
            .dilation = static_cast<int>(given.dilation),
            .offset = static_cast<int>(-given.pad_begin),
            .source_stride = source[2 + index],
            .output_stride = result[2 + index],
            .tap_stride = strides.weight[2 + index]};
    if (!is_flipped) continue;
    std::swap(axis.outputs, axis.sources);
    std::swap(axis.step, axis.divisor);
    axis.offset = -axis.offset - (axis.taps - 1) * axis.dilation;
    first_tap += (axis.taps - 1) * axis.tap_stride;
    axis.tap_stride = -axis.tap_stride;
  }
  const int batch = static_cast<int>(problem.batch);
  axes[3] = {
      .outputs = batch, .sources = batch, .source_stride = source[0], .output_stride = result[0]};
  return axes;
}

// The axis with the most taps, but not the one along which a warp reads. Along the batch, a run
// shares only its weights.
std::size_t sliding_axis(const ConvProblem& problem, const std::array<DepthwiseAxis, 4>& axes,
                         bool has_lanes) {
  const bool has_choice = problem.axes.size() > 1 || problem.batch >= kFewestSamplesInRun;
  std::size_t best = 3;
  for (std::size_t index = !has_lanes && has_choice; index < problem.axes.size(); ++index) {
    const DepthwiseAxis& axis = axes[index];
    const Index window = Index{kRun - 1} * axis.step + Index{axis.taps - 1} * axis.dilation + 1;
    const bool fits = axis.divisor == 1 && window <= kLongestWindow;
    if (fits && (best == 3 || axis.taps > axes[best].taps)) best = index;
  }
  return best;
}

bool fits_ints(const ConvProblem& problem) {
  return std::max(problem.batch, problem.groups) < kLongestAxis &&
         std::ranges::all_of(
             problem.axes,
             [](const ConvAxis& axis) {
               return std::max({axis.input + axis.pad_begin + axis.pad_end, axis.dilation,
                                axis.stride * (kRun + 1)}) < kLongestAxis;
             });
}

}  // namespace

bool has_channel_lanes(const ConvProblem& problem, const Dims& source_strides) {
  return source_strides[1] == 1 && problem.groups >= kFewestLaneChannels;
}

std::optional<LaunchPlan> plan_depthwise(const ConvProblem& problem, ConvPass pass,
                                         const ConvStrides& strides, NumberType type,
                                         int multiprocessors) {
  problem.validate();
  const Index channels = problem.groups;
  if (problem.transposed || problem.in_channels != channels || problem.out_channels != channels ||
      problem.batch == 0 || pass == ConvPass::kGradBias || type == NumberType::kFloat64 ||
      !fits_ints(problem)) {
    return std::nullopt;
  }
  const bool is_flipped = pass == ConvPass::kGradInput;
  const Dims& source = is_flipped ? strides.output : strides.input;
  const bool has_lanes = has_channel_lanes(problem, source);
  DepthwiseArguments job{};
  std::array<DepthwiseAxis, 4> axes = axes_of(problem, is_flipped, strides, job.first_tap);
  const auto sliding = axes.begin() + sliding_axis(problem, axes, has_lanes);
  std::rotate(axes.begin(), sliding, sliding + 1);
  std::ranges::copy(axes, job.axes);
  job.channels = {.outputs = static_cast<int>(channels),
                  .source_stride = source[1],
                  .output_stride = (is_flipped ? strides.input : strides.output)[1],
                  .tap_stride = strides.weight[0]};

  Index runs = ceil_div(axes[0].outputs, kRun);
  Index lines = 1;
  for (std::size_t index = 1; index < axes.size(); ++index) {
    runs *= axes[index].outputs;
    lines *= axes[index].taps;
  }
  if (runs > kMostThreads / channels) return std::nullopt;
  job.runs = static_cast<unsigned>(runs);

  const Index lanes = has_lanes ? kWarpThreads : 1;
  Index blocks = ceil_div(runs * channels, kBlockThreads);
  job.splits = 1;
  if (pass == ConvPass::kGradWeight) {
    blocks = ceil_div(channels, lanes) * lines;
    const Index most = ceil_div(runs, kBlockThreads / lanes * kRunsToRepaySum);
    job.splits =
        static_cast<int>(std::min(ceil_div(kBlocksToFill * multiprocessors, blocks), most));
    job.split_stride = channels * lines * axes[0].taps;
    blocks *= job.splits;
    if (blocks > kMostThreads) return std::nullopt;
  }
  return LaunchPlan{.file = "depthwise.cu",
                    .macros = define({{"TYPE", static_cast<Index>(type)},
                                      {"WEIGHT_GRADIENT", pass == ConvPass::kGradWeight},
                                      {"TAPS", axes[0].taps},
                                      {"STEP", axes[0].step},
                                      {"DILATION", axes[0].dilation},
                                      {"LANES", lanes}}),
                    .blocks = static_cast<unsigned>(blocks),
                    .threads = kBlockThreads,
                    .arguments = job,
                    .splits = job.splits};
}

std::optional<LaunchPlan> plan_time_loop(const TimeLoop& loop, bool is_backward) {
  if ((loop.cell != RnnCell::kLstm && loop.cell != RnnCell::kGru) ||
      loop.type == NumberType::kFloat64 || std::min({loop.steps, loop.batch, loop.hidden}) < 1 ||
      loop.steps > kLongestAxis || loop.batch > kMostThreads / loop.hidden) {
    return std::nullopt;
  }
  const Index gates = loop.cell == RnnCell::kLstm ? 4 : 3;
  const Index width = loop.hidden <= kWidestResident ? round_up(loop.hidden, kWidthMultiple) : 0;
  const Index blocks = width > 0 ? loop.batch : ceil_div(loop.batch * loop.hidden, kBlockThreads);
  return LaunchPlan{.file = "recurrent.cu",
                    .macros = define({{"TYPE", static_cast<Index>(loop.type)},
                                      {"BACKWARD", is_backward},
                                      {"WIDTH", width},
                                      {"GATES", gates},
                                      {"GATE", static_cast<Index>(loop.gate)},
                                      {"SQUASH", static_cast<Index>(loop.squash)},
                                      {"RESET", loop.update_gate_first}}),
                    .blocks = static_cast<unsigned>(blocks),
                    .threads = static_cast<unsigned>(width > 0 ? gates * width : kBlockThreads),
                    .arguments = RecurrentArguments{.steps = static_cast<int>(loop.steps),
                                                    .batch = static_cast<int>(loop.batch),
                                                    .hidden = static_cast<int>(loop.hidden),
                                                    .mask_count = static_cast<int>(loop.mask_count),
                                                    .is_reverse = loop.is_reverse,
                                                    .row_stride = loop.weight_strides[0],
                                                    .column_stride = loop.weight_strides[1]},
                    .is_stepwise = width == 0};
}

}  // namespace cliffless::cuda
