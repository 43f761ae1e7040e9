#include "cpu/norm/schedule.h"

#include <cstdlib>
#include <numeric>

#include "base/text.h"
#include "cpu/cost/model.h"

namespace cliffless::norm {
namespace {

using namespace blocking::norm;

// Whether a sample's channels are planes that follow each other without a gap.
bool has_dense_planes(const Dims& shape, const Dims& strides) {
  Index expected = 1;
  for (std::size_t axis = shape.size() - 1; axis > 0; expected *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

bool has_channels_inside(const Operand& operand) {
  return std::abs(operand.channel_step) < std::abs(operand.step());
}

}  // namespace

Schedule::Schedule(const NormProblem& problem, NormPass pass, const NormStrides& strides,
                   const Machine& machine, const kernels::Table& kernel_table,
                   NumberType number_type)
    : table(&kernel_table),
      type(number_type),
      kind(problem.kind),
      epsilon(problem.epsilon),
      samples(kind == NormKind::kGroup ? problem.shape[0] : 1),
      channels(problem.shape[1]),
      set_channels(kind == NormKind::kGroup ? channels / problem.groups : 1) {
  const std::array<Dims, 3> used =
      pass == NormPass::kForward ? std::array{strides.input, strides.input, strides.output}
                                 : std::array{strides.input, strides.output, strides.grad_input};
  in = {problem.shape, used[0], kind != NormKind::kGroup};
  grad = {problem.shape, used[1], kind != NormKind::kGroup};
  out = {problem.shape, used[2], kind != NormKind::kGroup};
  for (const Index count : in.counts) positions *= count;
  set_size = real(set_channels * positions);
  for (Index i = 0; i < kProbes; ++i) {
    // Fifths seldom fall on the border of an image, whose values are often unlike the rest.
    const Index element = set_channels * positions * (i + 1) / (kProbes + 1);
    probes[i] = element / positions * in.channel_step + in.offset(element % positions);
  }
  const double bytes = real(samples * channels * positions * kFloatBytes);
  choose_lanes(problem, used);
  choose_units(machine);
  choose_workers(machine, pass);
  // Where the input and the result fill L3, the next layer finds little of the result there.
  streams = !out.is_staged && 2 * bytes >= real(machine.l3_bytes);
}

void Schedule::choose_lanes(const NormProblem& problem, const std::array<Dims, 3>& strides) {
  const Index batch = problem.shape[0];
  const Index plane = kind == NormKind::kGroup ? 1 : positions / batch;
  const auto is_dense = [&](const Dims& dims) { return has_dense_planes(problem.shape, dims); };
  if (!is_short(type) && channels > 1 && plane > 1 && plane < kLongLine &&
      plane <= batch * kColumnsPerPlane && batch > 1 && std::ranges::all_of(strides, is_dense)) {
    by_column = true;
    spread = plane;
    positions = batch;
    const auto rows = [&](const Dims& dims) {
      return Operand({batch, channels}, {dims[0], plane}, true);
    };
    in = rows(strides[0]);
    grad = rows(strides[1]);
    out = rows(strides[2]);
    return;
  }
  by_column = channels > 1 && (positions == 1 || has_channels_inside(out));
  for (Operand* operand : {&in, &grad, &out}) {
    const bool has_gaps_in_short_lines =
        by_column && channels < kShortestRun && positions > 1 && operand->step() != channels;
    operand->type = type;
    operand->is_staged =
        is_short(type) || (by_column ? operand->channel_step : operand->step()) != 1 ||
        operand->run() < std::min(positions, kShortestRun) || has_gaps_in_short_lines;
  }
}

void Schedule::choose_units(const Machine& machine) {
  Index most = 0;
  if (by_column) {
    // Whole lines are read fastest, but where they are few the threads must share the columns.
    const bool has_splits = positions >= 4 * kSplitLines;
    most = (has_splits ? kMostColumns
                       : std::clamp(4 * kTaskFloats / positions, kLongLine, kMostColumns)) /
           spread;
  } else {
    const Index fitting = machine.l2_bytes / 4 / kFloatBytes / positions;
    most = std::max(kTaskFloats / positions, std::min(fitting, kLongRunFloats / out.run()));
    const bool is_far = channels * positions * kFloatBytes > kNearL2s * machine.l2_bytes;
    if (is_far && out.run() < positions) {
      most = std::max(most, std::min(kPlanesInARow, kPlanesInARowFloats / out.run()));
    }
    // Such a tensor has this many channels in each cache line.
    if (has_channels_inside(in) || has_channels_inside(grad)) most = std::max(most, kLineFloats);
    most = std::min(most, kMostColumns);
  }
  const Index whole_lines = std::lcm(set_channels, kLineFloats);
  unit_channels = even_piece(channels, most, most >= whole_lines ? whole_lines : set_channels);
  channel_blocks = ceil_div(channels, unit_channels);
  sample_parts = std::min(samples, ceil_div(kEnoughJobs, channel_blocks));

  const Index width = channels * spread;
  const auto has_no_gaps = [&](const Operand& it) { return it.is_staged || it.step() == width; };
  if (by_column && channel_blocks == 1 && width < kLongLine && has_no_gaps(in) &&
      has_no_gaps(grad) && has_no_gaps(out)) {
    const Index aligned = kLineFloats / std::gcd(width, kLineFloats);
    const Index wanted =
        round_up(ceil_div(kLongLine, width), aligned * width <= kMostColumns ? aligned : 1);
    fold = std::clamp<Index>(positions / (2 * kShortestRun), 1, wanted);
  }

  const Index least = std::max(by_column ? kSplitLines * fold : kSplitLength,
                               kTaskFloats / (unit_channels * spread));
  const Index parts = std::clamp<Index>(positions / least, 1, kMostSplits);
  const Index grain = by_column                            ? fold
                      : out.run() <= positions / parts / 4 ? out.run()
                                                           : kLineFloats;
  split_positions = round_up(ceil_div(positions, parts), grain);
  splits = ceil_div(positions, split_positions);
  band_channels = even_piece(
      unit_channels, by_column ? 2 * kMostColumns : 2 * kTaskFloats / split_positions, kLineFloats);
  bands = ceil_div(unit_channels, band_channels);
}

void Schedule::choose_workers(const Machine& machine, NormPass pass) {
  const cost::Model model(machine, *table);
  const double sweeps = (kind == NormKind::kRunning ? 1 : 2) + (pass == NormPass::kForward ? 0 : 1);
  const double unit_floats = real(unit_channels * spread * positions);
  const double unit_cycles =
      sweeps * (model.sweep(unit_floats) + real(unit_channels) * model.rates().micro_tile);
  const double units = real(samples * channel_blocks);
  workers = model.useful_workers(units * unit_cycles);

  const Index pieces = splits * bands;
  const double alone = real(ceil_div(jobs(), workers)) * units / real(jobs()) * unit_cycles;
  const double together = units * (real(ceil_div(pieces, workers)) / real(pieces) * unit_cycles +
                                   2 * model.rates().fork);
  // Sharing a large unit leaves each worker a part that is likelier to stay in cache.
  const bool is_large = unit_floats * kFloatBytes >= real(workers * machine.l2_bytes);
  shares_units = workers > 1 && (together < alone || (is_large && pieces >= 2 * Index{workers}));
  workers = static_cast<int>(std::min<Index>(workers, tasks()));
}

std::string Schedule::describe() const {
  const char* const lanes = !by_column ? "pixel" : spread > 1 ? "plane" : "channel";
  return text(lanes, " lanes, ", counted(unit_channels, "channel"), " at a time",
              is_staged() ? ", staged" : "", streams ? ", streamed" : "", ", ",
              counted(tasks(), "task"));
}

}  // namespace cliffless::norm
