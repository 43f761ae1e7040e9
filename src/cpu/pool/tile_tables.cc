#include "cpu/pool/tile_tables.h"

namespace cliffless::pool {
namespace {

using kernels::Spacing;

std::int32_t narrow(Index value) { return static_cast<std::int32_t>(value); }

Spacing spacing_of(const std::int32_t* origins, Index count, Index lanes) {
  const auto are_apart = [&](Index step) {
    for (Index i = 1; i < count; ++i) {
      if (origins[i] != origins[0] + i * step) return false;
    }
    return true;
  };
  if (are_apart(1)) return Spacing::kAdjacent;
  if (are_apart(2)) return Spacing::kAlternate;
  return origins[count - 1] - origins[0] < lanes ? Spacing::kNear : Spacing::kAny;
}

}  // namespace

TileTables::TileTables(const Job& job, TileShape shape, Arena& arena) : job_(job), shape_(shape) {
  const Index lanes = job.kernels->lanes;
  const Index columns = round_up(shape_.has_windows ? shape.columns : 1, lanes);
  result_rows_ = arena.take<kernels::ResultRow>(shape.rows);
  source_rows_ = arena.take<kernels::SourceRow>(shape.rows * job.most_taps(0) * job.most_taps(1));
  windows_.dilation = narrow(job.is_forward ? job.axes[2].dilation : 1);
  windows_.origin = arena.take<std::int32_t>(columns);
  windows_.begin = arena.take<std::int32_t>(columns);
  windows_.end = arena.take<std::int32_t>(columns);
  windows_.divisor = arena.take<float>(columns);
  strips_ = arena.take<kernels::Strip>(columns / lanes);
  if (!job.is_forward && !job.is_max) {
    // Loads of the weights overrun as those of the source do.
    const Index margin = job.axes[2].extent() / job.axes[2].stride + job.most_taps(2) + 2 * lanes;
    const Index sources = std::min(job.source_size(2), columns * (job.most_taps(2) + 1));
    arena.take<float>(margin);
    windows_.weight = arena.take<float>(sources + margin);
  }
}

void TileTables::fill(Range rows, Range columns, kernels::PoolTile& tile) {
  if (rows == rows_ && columns == columns_) return;
  if (columns != columns_) {
    columns_ = columns;
    fill_columns(tile);
    if (shape_.has_strips) fill_strips(tile);
  }
  rows_ = rows;
  fill_rows(tile);
}

void TileTables::fill_columns(kernels::PoolTile& tile) {
  const Index count = shape_.has_windows ? columns_.size() : 1;
  const Index size = job_.source_size(2);
  first_source_ = std::clamp<Index>(job_.window(2, columns_.begin).origin, 0, size - 1);
  windows_.count = columns_.size();
  windows_.sources = std::max<Index>(job_.window(2, columns_.end - 1).end - first_source_, 1);
  for (Index i = 0; i < round_up(count, job_.kernels->lanes); ++i) {
    const Index column = columns_.begin + std::min(i, count - 1);
    const Window window = job_.window(2, column);
    windows_.origin[i] = narrow(window.origin - first_source_);
    windows_.begin[i] = narrow(window.begin - first_source_);
    windows_.end[i] = narrow(window.end - first_source_);
    if (job_.is_forward && !job_.is_max) windows_.divisor[i] = job_.divisor(2, column);
  }
  for (Index i = 0; windows_.weight != nullptr && i < windows_.sources; ++i) {
    windows_.weight[i] = 1 / job_.divisor(2, first_source_ + i);
  }
  tile.columns = windows_;
}

void TileTables::fill_strips(kernels::PoolTile& tile) {
  const Index lanes = job_.kernels->lanes;
  tile.strips = strips_;
  tile.strip_reach = {};
  for (Index first = 0; first < windows_.count; first += lanes) {
    const Index count = std::min(lanes, windows_.count - first);
    Index longest = 0;
    bool is_ragged = false;
    for (Index i = first; i < first + count; ++i) {
      const Index length = windows_.end[i] - windows_.origin[i];
      is_ragged |= windows_.begin[i] != windows_.origin[i] || (i > first && length != longest);
      longest = std::max(longest, length);
    }
    const std::int32_t* const origins = windows_.origin + first;
    const Spacing spacing =
        job_.source.axes[2] == 1 ? spacing_of(origins, count, lanes) : Spacing::kAny;
    strips_[first / lanes] = {narrow(ceil_div(longest, windows_.dilation)), spacing, is_ragged};
    tile.strip_reach = {std::min<Index>(tile.strip_reach.begin, origins[0]),
                        std::max(tile.strip_reach.end, origins[0] + longest + 2 * lanes)};
  }
}

void TileTables::fill_rows(kernels::PoolTile& tile) {
  const auto offset = [](const Steps& steps, Index d, Index h, Index w) {
    return d * steps.axes[0] + h * steps.axes[1] + w * steps.axes[2];
  };
  const Steps positions{.axes = {job_.axes[1].input * job_.axes[2].input, job_.axes[2].input, 1}};
  const bool has_weights = windows_.weight != nullptr;
  const Index depth_step = job_.is_forward ? job_.axes[0].dilation : 1;
  const Index height_step = job_.is_forward ? job_.axes[1].dilation : 1;
  kernels::SourceRow* next = source_rows_;
  for (Index row = rows_.begin; row < rows_.end; ++row) {
    const Index depth = row / job_.result_size(1);
    const Index height = row % job_.result_size(1);
    const Window deep = job_.window(0, depth);
    const Window high = job_.window(1, height);
    const kernels::SourceRow* const first = next;
    Range reach;
    for (Index d = deep.begin; d < deep.end; d += depth_step) {
      for (Index h = high.begin; h < high.end; h += height_step) {
        const Index at = offset(job_.source, d, h, first_source_);
        reach = next == first ? Range{at, at}
                              : Range{std::min(reach.begin, at), std::max(reach.end, at)};
        *next++ = {at, offset(job_.winners, d, h, first_source_),
                   offset(positions, d, h, first_source_),
                   has_weights ? 1 / (job_.divisor(0, d) * job_.divisor(1, h)) : 0};
      }
    }
    result_rows_[row - rows_.begin] = {
        offset(job_.result, depth, height, columns_.begin),
        offset(job_.winners, depth, height, columns_.begin),
        offset(positions, depth, height, columns_.begin),
        job_.is_forward ? job_.divisor(0, depth) * job_.divisor(1, height) : 0,
        {first, next},
        reach};
  }
  tile.rows = {result_rows_, static_cast<std::size_t>(rows_.size())};
}

}  // namespace cliffless::pool
