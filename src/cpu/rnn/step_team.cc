#include "cpu/rnn/step_team.h"

namespace cliffless::rnn {

Block block_of(Index index, Index parts, Range rows, Index columns, Index grain) {
  // Narrower blocks would spend more on reading their rows than on multiplying them.
  constexpr Index kLeastColumns = 32;
  Index across = std::clamp<Index>(columns / std::max(grain, kLeastColumns), 1, parts);
  while (parts % across != 0) --across;
  const Range some = even_part(index / across, parts / across, rows.size());
  return {{rows.begin + some.begin, rows.begin + some.end},
          even_part(index % across, across, columns, grain)};
}

Crew::Crew(const Schedule& schedule, const Timeline& timeline, Executor* executor, bool is_backward)
    : schedule_(schedule),
      timeline_(timeline),
      team_(executor, schedule.workers),
      is_backward_(is_backward),
      worker_bytes_(worker_bytes(schedule)) {}

Multiplier Crew::multiplier_of(int worker) const {
  Arena own = arena_.for_worker(worker, worker_bytes_);
  return {schedule_, own};
}

Index Crew::turns_of(Index direction, Index round) const {
  const Range steps = timeline_.steps_of(chunk_of(direction, round));
  return steps.size() * schedule_.phases() + (is_backward_ ? 1 : 0);
}

Crew::Leg Crew::leg_of(Index direction, Index group, Index round) const {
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

void Crew::advance(Leg& leg, Index turn) const {
  Move& move = leg.move;
  const auto rows_at = [&](Index tick) {
    if (tick < 0 || tick == leg.steps.size()) return Range{move.chunk.begin, move.chunk.begin};
    const Index step = descends(move.direction) ? leg.steps.end - 1 - tick : leg.steps.begin + tick;
    return timeline_.rows_of(step, leg.samples);
  };
  const Index tick = schedule_.phases() == 2 ? turn / 2 : turn;
  move.phase = schedule_.phases() == 2 ? static_cast<int>(turn % 2) : 0;
  move.rows = rows_at(tick);
  move.earlier = rows_at(tick - 1);
  move.is_odd = tick % 2 == 1;
  move.is_after_end = tick == leg.steps.size();
}

}  // namespace cliffless::rnn
