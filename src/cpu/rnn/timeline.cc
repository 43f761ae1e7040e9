#include "cpu/rnn/timeline.h"

#include <numeric>
#include <utility>

namespace cliffless::rnn {

Timeline::Timeline(const Schedule& schedule, Arena& arena)
    : schedule_(schedule),
      starts_(arena.take<Index>(schedule.problem.steps + 1)),
      samples_(arena.take<Index>(schedule.rows)),
      chunk_starts_(arena.take<Index>(schedule.problem.steps + 1)) {
  for (Index direction = 0; direction < schedule.problem.directions(); ++direction) {
    links_[direction] = {arena.take<Index>(schedule.rows), arena.take<Index>(schedule.rows),
                         arena.take<Index>(schedule.problem.batch)};
  }
}

void Timeline::build(const RnnInputs& inputs, bool keeps_states) {
  list_rows(inputs);
  for (Index direction = 0; direction < schedule_.problem.directions(); ++direction) {
    link(direction, keeps_states);
  }
  cut_chunks();
}

void Timeline::list_rows(const RnnInputs& inputs) {
  const RnnProblem& problem = schedule_.problem;
  const TensorView<const std::uint8_t>& mask = inputs.mask;
  Index row = 0;
  for (Index step = 0; step < problem.steps; ++step) {
    starts_[step] = row;
    const Index batch = problem.packed_rows > 0 ? inputs.batch_sizes[step] : problem.batch;
    for (Index sample = 0; sample < batch; ++sample) {
      if (!inputs.lengths.empty() && step >= inputs.lengths[sample]) continue;
      if (mask.data != nullptr && !mask.data[step * mask.strides[0] + sample * mask.strides[1]]) {
        continue;
      }
      samples_[row++] = sample;
    }
  }
  starts_[problem.steps] = row;
}

void Timeline::link(Index direction, bool keeps_states) {
  const Index batch = schedule_.problem.batch;
  const Links links = links_[direction];
  std::iota(links.last, links.last + batch, 0);
  for (Index tick = 0; tick < schedule_.problem.steps; ++tick) {
    const Index step = step_at(direction, tick);
    for (Index row = starts_[step], end = starts_[step + 1]; row < end; ++row) {
      const Index sample = samples_[row];
      const Index other = links.last[sample] == sample ? batch + sample : sample;
      links.current[row] = keeps_states ? batch + row : other;
      links.previous[row] = std::exchange(links.last[sample], links.current[row]);
    }
  }
}

// Chunks are even, because two directions work on different ones at the same time.
void Timeline::cut_chunks() {
  const Index steps = schedule_.problem.steps;
  const Index target = rows() == 0 ? 0 : even_piece(rows(), schedule_.chunk_rows);
  chunk_starts_[0] = 0;
  chunks_ = 0;
  for (Index step = 1; step < steps; ++step) {
    const Index taken = starts_[step] - starts_[chunk_starts_[chunks_]];
    if (taken >= target && starts_[step] < rows()) chunk_starts_[++chunks_] = step;
  }
  chunk_starts_[++chunks_] = steps;
}

Range Timeline::rows_of(Index step, Range samples) const {
  const Range all{starts_[step], starts_[step + 1]};
  if (all.size() == schedule_.problem.batch) {
    return {all.begin + samples.begin, all.begin + samples.end};
  }
  const auto first_row = [&](Index sample) {
    return std::lower_bound(samples_ + all.begin, samples_ + all.end, sample) - samples_;
  };
  return {first_row(samples.begin), first_row(samples.end)};
}

Range Timeline::sample_group(Range steps, Index group, Index groups) const {
  const Index middle = (steps.begin + steps.end) / 2;
  const Range rows = rows_of({middle, middle + 1});
  const auto bound = [&](Index index) -> Index {
    if (index == 0) return 0;
    if (index == groups || rows.empty()) return schedule_.problem.batch * index / groups;
    return samples_[rows.begin + rows.size() * index / groups];
  };
  return {bound(group), bound(group + 1)};
}

void Timeline::list_offsets(const Dims& strides, Index* offsets) const {
  for (Index step = 0; step < schedule_.problem.steps; ++step) {
    for (Index row = starts_[step], end = starts_[step + 1]; row < end; ++row) {
      offsets[row] = step * strides[0] + samples_[row] * strides[1];
    }
  }
}

}  // namespace cliffless::rnn
