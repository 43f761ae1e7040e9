#include "cpu/conv/band/walk.h"

namespace cliffless::conv {
namespace {

using namespace blocking::bands;

using kernels::kBandRows;

// This bounds the list of a row's pixels, and the length of a gradient's sums.
constexpr Index kMostPixels = 4096;
// This bounds the weights of one strip, and the length of an output's sum.
constexpr Index kMostTerms = 4096;

// From one row of a band to the next, in taps.
Index row_stride(const Axis& axis) { return axis.up == 1 ? axis.tap_period : 1; }

// Whether a phase has more taps than one call of a kernel takes.
bool is_chained(const Axis& axis) {
  return ceil_div(axis.taps, axis.tap_step()) > kernels::kMaxBandTaps;
}

bool is_dense(const Layout& layout, Dim channel, Index channels) {
  return layout[kGroup] == channels && (channels == 1 || layout[channel] == 1);
}

}  // namespace

bool BandWalk::suits(const Job& job) {
  const Correlation& problem = job.problem;
  const Axis& height = problem.axes[kHeight];
  const kernels::BandGroup group{problem.in_channels, problem.out_channels};
  return group.fits(job.lanes()) && problem.groups >= group.per_strip(job.lanes()) &&
         is_dense(problem.in, kIn, group.in) && is_dense(problem.out, kOut, group.out) &&
         real(height.up) * real(height.tap_shift) * kBandRows <= real(kMostPixels) &&
         height.out > 1 && row_stride(height) <= 2 &&
         (group.in <= group.out || !is_chained(height)) && problem.taps() * group.in <= kMostTerms;
}

BandWalk::BandWalk(const Job& job, bool is_grad)
    : job_(job),
      problem_(job.problem),
      is_grad_(is_grad),
      input_(job, {}),
      out_contiguity_(problem_.out, kOutputSet, problem_.extents()),
      group_{problem_.in_channels, problem_.out_channels},
      strip_groups_(group_.per_strip(job.lanes())),
      row_spacing_(problem_.axes[kHeight].up * problem_.axes[kHeight].tap_shift),
      turn_{.floats = kernels::kBandVectors * job.lanes()} {
  turn_.add(weight_extents(problem_, {}), {kHeight, kWidth, kDepth});
  strip_step_ = turn_.floats * group_.turns();
  const Axis& depth = problem_.axes[kDepth];
  const Index strides = problem_.axes[kHeight].stride * problem_.axes[kWidth].stride;
  by_strip_ =
      problem_.phase_taps() * real(depth.up) >= real(kWideWindowTaps * depth.taps * strides) ||
      is_chained(problem_.axes[kHeight]);
  // Deep and chained windows use each input so often that its first miss matters little.
  fetches_below_ = by_strip_ && depth.taps == 1 && !is_chained(problem_.axes[kHeight]) &&
                   job.outgrows_l3(job.working_floats());
}

Tiling BandWalk::tiling() const {
  Extents total = problem_.extents();
  total[kGroup] /= strip_groups_;
  Tiling tiling(total);
  tiling.groups_inner = true;
  tiling.unit[kHeight] = kBandRows * row_spacing_;
  tiling.unit[kWidth] = kLeastHalos * (problem_.axes[kWidth].halo() + 1);
  tiling.unit[kIn] = group_.in;
  tiling.unit[kOut] = group_.out;
  const double room = kWeightShare * job_.l2_floats();
  tiling.size[kGroup] = even_piece(total[kGroup], static_cast<Index>(room) / strip_step_);
  const auto wasted = [&](const Extents& size) { return waste(size); };
  const bool is_deep = problem_.axes[kDepth].taps > 1;
  tiling.shrink(
      1U << kWidth | (is_deep ? 1U << kHeight : 0),
      [&](Extents live) {
        live[kBatch] = live[kDepth] = 1;
        live[kGroup] *= strip_groups_;
        if (!is_deep)
          live[kHeight] = std::min(live[kHeight], kBandRows * problem_.axes[kHeight].up);
        return input_.floats_for(live) + output_floats(live) <= kLiveShare * job_.l2_floats();
      },
      wasted);
  tiling.unit[kWidth] = 1;
  tiling.shrink(
      kPixelSet,
      [&](const Extents& size) {
        return (is_grad_ ? pixels_of(size) : size[kWidth]) <= kMostPixels;
      },
      wasted);
  return tiling;
}

// Floats moved per output.
double BandWalk::waste(const Extents& strips) const {
  const Extents size = size_of(channels_of(box_of(strips)));
  const double bands = real(pixels_of(size)) / real(size[kWidth] * kBandRows);
  const double floats = input_.traffic_for(size) + weight_floats(problem_, size);
  return (floats + bands * kBandFloats + kTileFloats) / output_floats(size) +
         out_contiguity_.slowdown(size);
}

double BandWalk::cycles(const Extents& strips) const {
  const Extents size = size_of(channels_of(box_of(strips)));
  const Axis& height = problem_.axes[kHeight];
  const Index classes = std::min(row_spacing_, height.out);
  const double bands = real(problem_.batch * problem_.axes[kDepth].out) *
                       real(classes * ceil_div(ceil_div(height.out, classes), kBandRows));
  const double chains = real(ceil_div(height.taps, height.up * kernels::kMaxBandTaps));
  const double taps = std::max(real(height.taps) / real(height.up) / chains, 1.0);
  const double strip =
      job_.model.band({.turns = group_.turns(),
                       .columns = problem_.phase_taps() * problem_.useful_share() / taps / chains,
                       .taps = taps,
                       .stride = row_stride(height),
                       .is_grad = is_grad_,
                       .is_crowded = is_crowded(),
                       .is_stream = !by_strip_});
  const Index width = problem_.axes[kWidth].out;
  const double compute = bands * chains *
                         (real(width * ceil_div(problem_.groups, strip_groups_)) * strip +
                          real(ceil_div(width, size[kWidth]) * (problem_.groups / size[kGroup])) *
                              job_.model.rates().block);
  const double tiles = problem_.out_floats() / output_floats(size);
  const double floats =
      tiles * input_.traffic_for(size) + problem_.out_floats() * out_contiguity_.slowdown(size);
  return job_.model.overlapped(compute, job_.memory_cycles(floats));
}

Box BandWalk::channels_of(Box strips) const {
  const Index end = groups_in(strips[kGroup].end);
  strips[kGroup] = {groups_in(strips[kGroup].begin),
                    end + strip_groups_ > problem_.groups ? problem_.groups : end};
  return strips;
}

// Calls visit(copy, plain offset, packed offset) for the pieces that make up the weights.
template <class Visit>
void BandWalk::for_each_copy(const Layout& plain, Index groups, bool packs,
                             const Visit& visit) const {
  const auto axis = [&](Index count, Index plain_step, Index packed_step) {
    return packs ? kernels::CopyAxis{count, plain_step, packed_step}
                 : kernels::CopyAxis{count, packed_step, plain_step};
  };
  const auto taps = [&](int dim) {
    return axis(problem_.axes[dim].taps, plain[dim], turn_.layout[dim]);
  };
  const auto add = [&](kernels::CopyAxis channels, Index plain_at, Index packed_at) {
    const auto add_strips = [&](Index count, Index first_group, Index first_strip) {
      visit(kernels::StridedCopy(packs ? kernels::FarSide::kSource : kernels::FarSide::kTarget,
                                 {axis(strip_groups_, plain[kGroup], group_.in), channels,
                                  taps(kWidth), taps(kHeight), taps(kDepth),
                                  axis(count, plain[kGroup] * strip_groups_, strip_step_)}),
            plain_at + first_group * plain[kGroup], packed_at + first_strip * strip_step_);
    };
    add_strips(groups / strip_groups_, 0, 0);
    if (groups % strip_groups_ != 0) add_strips(1, groups - strip_groups_, groups / strip_groups_);
  };
  if (group_.in < group_.out) return add(axis(group_.out, plain[kOut], job_.lanes()), 0, 0);
  if (group_.in > group_.out) return add(axis(group_.in, plain[kIn], 1), 0, 0);
  // A turn is a diagonal of the group's matrix, in two pieces where it wraps round.
  const Index diagonal = plain[kIn] + plain[kOut];
  for (Index shift = 1; shift <= group_.in; ++shift) {
    const Index turn = (shift - 1) * turn_.floats;
    const Index wrap = group_.in - shift;
    if (wrap > 0) add(axis(wrap, diagonal, 1), shift * plain[kOut], turn);
    add(axis(shift, diagonal, 1), wrap * plain[kIn], turn + wrap);
  }
}

double BandWalk::pack_cycles() const {
  double cycles = 0;
  for_each_copy(
      problem_.weight, problem_.groups, true,
      [&](const kernels::StridedCopy& copy, Index, Index) { cycles += job_.model.copy(copy); });
  return cycles;
}

void BandWalk::pack(const float* from, const Layout& plain, Index groups, float* to) const {
  for_each_copy(plain, groups, true,
                [&](const kernels::StridedCopy& copy, Index plain_at, Index packed_at) {
                  copy.run(job_.table(), from + plain_at, to + packed_at);
                });
}

void BandWalk::unpack(const float* from, const Layout& plain, Index groups, float* to) const {
  for_each_copy(plain, groups, false,
                [&](const kernels::StridedCopy& copy, Index plain_at, Index packed_at) {
                  copy.run(job_.table(), from + packed_at, to + plain_at);
                });
}

// Whether the inputs of one strip evict each other from L1.
bool BandWalk::is_crowded() const {
  constexpr Index kSets = 64;
  // A set holds 8 lines. A window that slides along loses little until it has half as many again.
  const int most_lines = by_strip_ ? 12 : 8;
  const Axis& height = problem_.axes[kHeight];
  const Axis& width = problem_.axes[kWidth];
  const Index rows = (kBandRows - 1) * row_stride(height) +
                     std::min<Index>(ceil_div(height.taps, height.up), kernels::kMaxBandTaps);
  const Index columns = ceil_div(width.taps, width.up);
  const auto within_page = [&](int dim) { return step_of(dim).in & (kSets * kLineFloats - 1); };
  std::array<int, kSets> lines{};
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) {
      const Index offset = row * within_page(kHeight) + column * within_page(kWidth);
      if (++lines[offset / kLineFloats % kSets] > most_lines) return true;
    }
  }
  return false;
}

kernels::BandStep BandWalk::step_of(int dim) const {
  const Axis& axis = problem_.axes[dim];
  return {axis.tap_spacing() * problem_.in[dim], axis.tap_step() * turn_.layout[dim]};
}

kernels::BandTaps BandWalk::taps_of(int dim, Index output) const {
  const Axis& axis = problem_.axes[dim];
  const Phase phase = axis.phase(output % axis.up);
  const Index origin = axis.origin_of(phase, output);
  const Range taps = Range{0, phase.taps}.within(inside(origin, axis.tap_spacing(), axis.in));
  if (taps.empty()) return {};
  return {taps.size(), (origin + taps.begin * axis.tap_spacing()) * problem_.in[dim],
          (phase.first_tap + taps.begin * axis.tap_step()) * turn_.layout[dim]};
}

kernels::Band BandWalk::start_tile(const Box& box, Pixels& pixels) const {
  const Range row = box[kWidth];
  if (std::exchange(pixels.listed, row) != row) {
    for (Index i = 0; i < row.size(); ++i) pixels.taps[i] = taps_of(kWidth, row.begin + i);
  }
  return {.group = group_,
          .turn_step = turn_.floats,
          .stride = row_stride(problem_.axes[kHeight]),
          .down = step_of(kHeight),
          .out_row = row_spacing_ * problem_.out[kHeight],
          .pixels = {pixels.taps, static_cast<std::size_t>(row.size())},
          .across = step_of(kWidth),
          .out_pixel = problem_.out[kWidth],
          .deeper = step_of(kDepth),
          .fetches_below = fetches_below_};
}

BandWalk::Start BandWalk::start_plane(const Box& box, Index sample, Index plane,
                                      kernels::Band& band) const {
  const kernels::BandTaps taps = taps_of(kDepth, plane);
  band.planes = taps.count;
  const Index group = box[kGroup].begin;
  const Layout& out = problem_.out;
  return {.in = sample * problem_.in[kBatch] + taps.in + group * group_.in,
          .weight = taps.weight,
          .out = sample * out[kBatch] + plane * out[kDepth] + box[kWidth].begin * out[kWidth] +
                 group * group_.out};
}

BandWalk::Start BandWalk::start_rows(Range rows, const Phase& phase, Start start,
                                     kernels::Band& band) const {
  const Axis& axis = problem_.axes[kHeight];
  const Index origin = axis.origin_of(phase, rows.begin);
  band.rows = std::min<Index>(ceil_div(rows.size(), row_spacing_), kBandRows);
  band.taps = std::max<Index>(phase.taps, 1);
  band.present = Range{0, (band.rows - 1) * band.stride + phase.taps}.within(
      inside(origin, axis.tap_spacing(), axis.in));
  if (phase.taps == 0 || band.present.empty()) {
    band.present = {};
  } else {
    start.in += origin * problem_.in[kHeight];
    start.weight += phase.first_tap * turn_.layout[kHeight];
  }
  start.out += rows.begin * problem_.out[kHeight];
  return start;
}

}  // namespace cliffless::conv
