#pragma once

#include "cpu/rnn/multiplier.h"
#include "cpu/rnn/timeline.h"
#include "cpu/runtime/team.h"

namespace cliffless::rnn {

// One worker's share of a product.
struct Block {
  Range rows;
  Range columns;
};

// Part `index` of `parts`. Columns are cut first, since workers then share no weights.
Block block_of(Index index, Index parts, Range rows, Index columns, Index grain);

// One phase of one step, for one worker.
struct CellTile {
  Index direction = 0;
  Range chunk;     // The rows of the chunk.
  Range rows;      // Those of this step,
  Range earlier;   // and those that were taken before it, if they are in the chunk.
  Range units;     // Of the gates,
  Range features;  // and of the hidden state.
  int phase = 0;
  bool is_odd = false;
  bool is_after_end = false;
};

// The workers of a call. A pass goes in *rounds*, in each of which every direction takes one chunk.
// Workers meet only between calls of the executor, so that any executor will do.
class StepTeam {
 public:
  StepTeam(const Schedule& schedule, const Timeline& timeline, Executor* executor,
           bool is_backward);

  // What each worker needs, from what is left of `arena`.
  static Index worker_bytes(const Schedule& schedule) { return bytes_of<Multiplier>(schedule); }
  void use(const Arena& arena) { arena_ = arena; }

  Index chunk_of(Index direction, Index round) const {
    return descends(direction) ? timeline_.chunks() - 1 - round : round;
  }
  Range rows_of(Index direction, Index round) const {
    return timeline_.rows_of(timeline_.steps_of(chunk_of(direction, round)));
  }

  // Calls work(multiplier, direction, part) for each of the schedule's parts of each direction.
  template <class Work>
  void each_part(const Work& work) const {
    team_.assign(schedule_.problem.directions() * schedule_.parts, [&](int worker, Index task) {
      work(multiplier_of(worker), task / schedule_.parts, task % schedule_.parts);
    });
  }

  // Calls work(multiplier, tile) for each phase of each step of a round. A backward pass gets one
  // more tile after the last step.
  template <class Work>
  void walk(Index round, const Work& work) const {
    const Index groups = schedule_.sample_groups * schedule_.unit_groups;
    const auto take = [&](const Team& team, Range turns) {
      team.assign(schedule_.problem.directions() * groups, [&](int worker, Index task) {
        const Multiplier multiplier = multiplier_of(worker);
        TimeLoop loop = loop_of(task / groups, task % groups, round);
        for (Index turn = turns.begin; turn < std::min(turns.end, loop.turns); ++turn) {
          advance(loop, turn);
          work(multiplier, loop.tile);
        }
      });
    };
    const Index turns =
        std::max(turns_of(0, round), turns_of(schedule_.problem.directions() - 1, round));
    if (schedule_.unit_groups == 1) return take(team_, {0, turns});
    team_.hold([&](const Team& team) {
      for (Index turn = 0; turn < turns; ++turn) take(team, {turn, turn + 1});
    });
  }

 private:
  // One task's way through a chunk.
  struct TimeLoop {
    CellTile tile;
    Range steps;
    Range samples;
    Index turns;
  };

  bool descends(Index direction) const { return schedule_.is_reversed(direction) != is_backward_; }
  Multiplier multiplier_of(int worker) const;
  Index turns_of(Index direction, Index round) const;
  TimeLoop loop_of(Index direction, Index group, Index round) const;
  void advance(TimeLoop& loop, Index turn) const;

  const Schedule& schedule_;
  const Timeline& timeline_;
  Team team_;
  bool is_backward_;
  Index worker_bytes_;
  Arena arena_;
};

}  // namespace cliffless::rnn
