#include "cpu/rnn/step_team.h"

namespace cliffless::rnn {

Block block_of(Index index, Index parts, Range rows, Index columns, Index grain) {
  Index across =
      std::clamp<Index>(columns / std::max(grain, blocking::rnn::kLeastColumns), 1, parts);
  while (parts % across != 0) --across;
  const Range some = even_part(index / across, parts / across, rows.size());
  return {{rows.begin + some.begin, rows.begin + some.end},
          even_part(index % across, across, columns, grain)};
}

StepTeam::StepTeam(const Schedule& schedule, const Timeline& timeline, Executor* executor,
                   bool is_backward)
    : schedule_(schedule),
      timeline_(timeline),
      team_(executor, schedule.workers),
      is_backward_(is_backward),
      worker_bytes_(worker_bytes(schedule)) {}

Multiplier StepTeam::multiplier_of(int worker) const {
  Arena own = arena_.for_worker(worker, worker_bytes_);
  return {schedule_, own};
}

Index StepTeam::turns_of(Index direction, Index round) const {
  const Range steps = timeline_.steps_of(chunk_of(direction, round));
  return steps.size() * schedule_.phases() + (is_backward_ ? 1 : 0);
}

StepTeam::TimeLoop StepTeam::loop_of(Index direction, Index group, Index round) const {
  const Range steps = timeline_.steps_of(chunk_of(direction, round));
  const auto units_of = [&](Index total) {
    return even_part(group % schedule_.unit_groups, schedule_.unit_groups, total,
                     schedule_.unit_grain);
  };
  return {{.direction = direction,
           .chunk = timeline_.rows_of(steps),
           .units = units_of(schedule_.problem.hidden),
           .features = units_of(schedule_.problem.state_size())},
          steps,
          timeline_.sample_group(steps, group / schedule_.unit_groups, schedule_.sample_groups),
          turns_of(direction, round)};
}

void StepTeam::advance(TimeLoop& loop, Index turn) const {
  CellTile& tile = loop.tile;
  const auto rows_at = [&](Index tick) {
    if (tick < 0 || tick == loop.steps.size()) return Range{tile.chunk.begin, tile.chunk.begin};
    const Index step =
        descends(tile.direction) ? loop.steps.end - 1 - tick : loop.steps.begin + tick;
    return timeline_.rows_of(step, loop.samples);
  };
  const Index tick = schedule_.phases() == 2 ? turn / 2 : turn;
  tile.phase = schedule_.phases() == 2 ? static_cast<int>(turn % 2) : 0;
  tile.rows = rows_at(tick);
  tile.earlier = rows_at(tick - 1);
  tile.is_odd = tick % 2 == 1;
  tile.is_after_end = tick == loop.steps.size();
}

}  // namespace cliffless::rnn
