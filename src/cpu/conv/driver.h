#pragma once

// The one loop that runs the tasks of every convolution.

#include "cpu/conv/schedule.h"

namespace cliffless::conv {

struct Task {
  Index index;
  int worker;
  bool has_following;  // Whether the same worker takes the next one too.
};

// Calls body(task, scratch) for each of `count` tasks, with the worker's own `Owner::Scratch`.
template <class Owner, class Body>
void for_each_task(const Owner& owner, Index count, const Team& team, Arena arena,
                   const Body& body) {
  const Index bytes = owner.worker_bytes();
  team.share(count, [&](int worker, TaskQueue& queue) {
    Arena own = arena.for_worker(worker, bytes);
    typename Owner::Scratch scratch(owner, own);
    for (Index index = 0; queue.claim(index);)
      body(Task{index, worker, queue.has_following()}, scratch);
  });
}

// One task of a correlation: a box of outputs, with all their input channels.
struct Tile {
  Task task;
  Box box;
  float* out;  // These two start at the box.
  kernels::Epilogue epilogue;
};

// What all schedules of a correlation share. `Derived` supplies a Scratch and
//   packing(workers)                   the fork that its pack() makes, if any
//   channels_of(box)                   the channels that a tile of tiling_ stands for
//   compute(operands, tile, scratch)   which hands each output to its epilogue exactly once
template <class Derived>
class Forward : public Schedule {
 public:
  using Schedule::Schedule;

  void share(int workers) final {
    if (job_.use.has_tail) {
      shrink(kOutputSet, [&](const Extents& size) {
        return output_floats(size_of(self().channels_of(box_of(size)))) <=
               blocking::tiles::kTailShare * job_.l2_floats();
      });
    }
    share_tiles(kOutputSet, workers, 1);
  }

  double packing_cycles() const final { return self().packing(1).cycles(); }
  Index tasks() const final { return tiling_.count_over(kOutputSet); }
  Index worker_bytes() const final { return bytes_of<typename Derived::Scratch>(self()); }

  TaskGraph task_graph(int workers) const final {
    const Fork packs = self().packing(workers);
    Fork tiles{workers};
    for (Index task = 0; task < tasks(); ++task) {
      tiles.tasks.push_back(output_floats(size_of(box_of_task(task))));
    }
    tiles.scale_to(estimate() - packs.cycles());
    return job_.use.keeps_weights ? TaskGraph{tiles} : TaskGraph{packs, tiles};
  }

  bool run(const Operands& operands, const Team& team, Arena arena) const final {
    for_each_task(self(), tasks(), team, arena, [&](Task task, auto& scratch) {
      const Box box = box_of_task(task.index);
      const Tile tile{task, box, operands.result + problem().out.offset(box),
                      operands.epilogue.from(problem().channel_of(box))};
      self().compute(operands, tile, scratch);
      if (operands.finish) operands.finish(box, task.worker);
    });
    return true;
  }

  static Box channels_of(const Box& box) { return box; }
  static Fork packing(int /*workers*/) { return {}; }

 private:
  Box box_of_task(Index task) const {
    Box box = box_of(tiling_.total);
    tiling_.place(task, kOutputSet, box);
    return self().channels_of(box);
  }

  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace cliffless::conv
