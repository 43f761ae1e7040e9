#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cpu/conv/task_graph.h"
#include "cpu/conv/tiling.h"
#include "cpu/conv/use.h"
#include "cpu/cost/model.h"
#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"

namespace cliffless::conv {

// A lowered pass and the machine that it is planned for. No sum may depend on the machine's
// threads.
struct Job {
  Correlation problem;
  cost::Model model;
  // Equal terms all round the same way, so their error grows with their count and not its root.
  // Then this is the most terms of a partial sum, which only the channel-lane schedules heed.
  std::optional<Index> short_sum;
  Use use;
  Index least_splits = 1;  // Of a weight gradient, where its pixels allow that many.

  Index most_terms(Index usual) const { return std::min(usual, short_sum.value_or(usual)); }
  const kernels::Table& table() const { return model.table(); }
  Index lanes() const { return table().lanes; }
  double l1_floats() const { return real(model.machine().l1_bytes / kFloatBytes); }
  double l2_floats() const { return real(model.machine().l2_bytes / kFloatBytes); }
  bool outgrows_l3(double floats) const {
    return floats * kFloatBytes >= blocking::common::kOwnShareOfL3 * real(model.machine().l3_bytes);
  }
  bool fetches_weights() const { return use.has_cold_weights && model.rates().fetches_ahead; }
  double working_floats() const {
    return problem.in_floats() + problem.out_floats() + real(problem.weights());
  }
  // Of bringing in that many floats of the job's tensors.
  double memory_cycles(double floats) const { return model.memory(floats, working_floats()); }
  int workers_for(int workers, double cycles) const {
    return std::min(workers, model.useful_workers(cycles));
  }
  Team team_for(const Team& team, double cycles) const {
    return team.at_most(model.useful_workers(cycles));
  }
};

// The most that a schedule's staging buffers may hold for one worker: 14 MB.
inline constexpr double kMaxStagedFloats = 3.5e6;

struct Operands {
  const float* in = nullptr;
  const float* other = nullptr;  // The weight, or for a weight gradient the output's gradient.
  float* result = nullptr;
  kernels::Epilogue epilogue;                   // Of a correlation.
  const float* packed = nullptr;                // What pack() made of the weight.
  std::function<void(const Box&, int)> finish;  // Gets each finished tile, and its worker.
};

// One way to do a job. Its constructor cuts tiles, and fixes whatever decides the order of a sum.
// Each schedule's file has the same parts: where it applies, its tiles, its cost, and its run.
class Schedule {
 public:
  explicit Schedule(const Job& job) : job_(job), tiling_(job.problem.extents()) {}
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  virtual ~Schedule() = default;

  // Whether its tiles suit its kernel and keep to the bound on workspace. If not, that is all.
  virtual bool fits() const { return true; }
  virtual bool is_direct() const { return true; }
  // Whether some data, such as a NaN, would reach results that do not depend on it.
  virtual bool needs_fallback() const { return false; }

  // Lays the buffers out for the size of the tiles. All below needs that.
  virtual void lay_out() {}
  virtual double estimate() const = 0;  // Cycles of one core.

  // Cuts the work into tasks. Called once, before anything below.
  virtual void share(int workers) = 0;
  virtual Index tasks() const = 0;
  virtual TaskGraph task_graph(int workers) const = 0;
  virtual std::string describe() const = 0;

  // Two schedules with one name pack the same weights in the same way.
  virtual std::string packing_name() const { return "none"; }
  virtual double packing_cycles() const { return 0; }  // A part of the estimate.
  virtual Index packed_floats() const { return 0; }
  virtual Index shared_bytes() const { return 0; }
  virtual Index worker_bytes() const = 0;

  // Both take shared_bytes() from the arena, then worker_bytes() for each worker. Both return false
  // to have the job done by a schedule that needs no fallback. What pack() writes depends on the
  // weight alone, and serves any number of runs.
  virtual bool pack(const float* /*weight*/, float* /*packed*/, const Team& /*team*/,
                    Arena /*arena*/) const {
    return true;
  }
  virtual bool run(const Operands& operands, const Team& team, Arena arena) const = 0;

 protected:
  // Scores a size of tile by the floats that it moves for its work: lower is better.
  virtual double waste(const Extents& size) const = 0;

  template <class Fits>
  void shrink(DimSet dims, const Fits& fits) {
    tiling_.shrink(dims, fits, [&](const Extents& size) { return waste(size); });
  }
  void share_tiles(DimSet dims, int workers, Index tasks_per_tile) {
    const auto wasted = [&](const Extents& size) { return waste(size); };
    if (workers <= blocking::tiles::kFewWorkers ||
        estimate() < workers * blocking::server::kBusyCycles) {
      tiling_.share(dims, workers, tasks_per_tile, wasted);
    } else {
      // Tiles become so small that only the whole estimate tells what they cost.
      tiling_.share(dims, workers, tasks_per_tile, wasted, [&](const Extents& size) {
        const Extents before = std::exchange(tiling_.size, size);
        lay_out();
        const double cycles = estimate();
        tiling_.size = before;
        return cycles;
      });
    }
    lay_out();
  }

  const Correlation& problem() const { return job_.problem; }
  const kernels::Table& table() const { return job_.table(); }
  const cost::Model& model() const { return job_.model; }
  const cost::Rates& rates() const { return job_.model.rates(); }

  Job job_;
  Tiling tiling_;
};

using Schedules = std::vector<std::unique_ptr<Schedule>>;

// Each family adds the variants of itself that apply to the job.
void add_channel_lanes(const Job& job, Schedules& schedules);
void add_pixel_lanes(const Job& job, Schedules& schedules);
void add_input_lanes(const Job& job, Schedules& schedules);
void add_bands(const Job& job, Schedules& schedules);
void add_winograd(const Job& job, Schedules& schedules);
void add_channel_lanes_grad(const Job& job, Schedules& schedules);
void add_pixel_lanes_grad(const Job& job, Schedules& schedules);
void add_input_lanes_grad(const Job& job, Schedules& schedules);
void add_packed_grad(const Job& job, Schedules& schedules);
void add_bands_grad(const Job& job, Schedules& schedules);
void add_winograd_grad(const Job& job, Schedules& schedules);
// Unfolds the input for the schedules that `add_product` offers, which must pack no weights.
void add_unfolded(const Job& job, void (*add_product)(const Job&, Schedules&),
                  Schedules& schedules);
// Sums `in` over its pixels. The job is a pointwise one whose `in` is the output's gradient.
void add_bias_grad(const Job& job, Schedules& schedules);

// A schedule with its estimate from before it was shared out.
struct Candidate {
  std::shared_ptr<Schedule> schedule;
  double cycles = 0;
};

// The cheapest schedule of a weight gradient that needs no fallback.
Candidate exact_weight_grad(const Job& job);

}  // namespace cliffless::conv
