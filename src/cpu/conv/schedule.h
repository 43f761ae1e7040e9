#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cpu/runtime/arena.h"
#include "cpu/runtime/team.h"
#include "cpu/conv/correlation.h"
#include "cpu/kernels/kernels.h"

namespace cliffless::conv {

// A lowered pass and the machine that it is planned for. Schedules ignore `machine.threads`.
struct Job {
  Correlation problem;
  Machine machine;
  const kernels::Table* table = nullptr;
  // Equal terms all round the same way, so their error grows with their count and not its root.
  // Then this is the most terms of a partial sum, which only the channel-lane schedules heed.
  std::optional<Index> short_sum;

  Index most_terms(Index usual) const { return std::min(usual, short_sum.value_or(usual)); }
  Index lanes() const { return table->lanes; }
  double l1_floats() const { return real(machine.l1_bytes / kFloatBytes); }
  double l2_floats() const { return real(machine.l2_bytes / kFloatBytes); }
  double working_floats() const {
    return problem.in_floats() + problem.out_floats() + real(problem.weights());
  }
};

// The most that a schedule's staging buffers may hold for one worker: 14 MB.
inline constexpr double kMaxStagedFloats = 3.5e6;

struct Operands {
  const float* in = nullptr;
  const float* other = nullptr;  // The weight, or for a weight gradient the output's gradient.
  float* result = nullptr;
  const float* bias = nullptr;  // Dense, or null.
};

// One way to do a job. Whatever decides the order of a sum is fixed on construction.
class Schedule {
 public:
  explicit Schedule(const Job& job) : job_(job) {}
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;
  virtual ~Schedule() = default;

  // The estimate for one core; infinite if the schedule does not fit its memory bound.
  double cycles() const { return cycles_; }

  // Cuts the work into tasks. Called once, before anything below.
  virtual void share(int workers) = 0;

  virtual Index tasks() const = 0;
  virtual Index shared_bytes() const { return 0; }
  virtual Index worker_bytes() const = 0;
  virtual std::string describe() const = 0;

  // Takes shared_bytes() from the arena, then worker_bytes() for each worker. Returns false to have
  // the job done by a schedule that needs no fallback.
  virtual bool run(const Operands& operands, const Team& team, Arena arena) const = 0;

  virtual bool is_direct() const { return true; }

  // Whether some data, such as a NaN, would reach results that do not depend on it.
  virtual bool needs_fallback() const { return false; }

 protected:
  const Correlation& problem() const { return job_.problem; }
  const kernels::Table& table() const { return *job_.table; }

  Job job_;
  double cycles_ = 0;
};

using Schedules = std::vector<std::unique_ptr<Schedule>>;

// Each family adds the variants of itself that make sense for the job.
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

// The cheapest schedule of a weight gradient that needs no fallback.
std::unique_ptr<Schedule> make_exact_grad(const Job& job);

// Sums `in` over its pixels. The job is a pointwise one whose `in` is the output's gradient.
std::unique_ptr<Schedule> make_bias_grad(const Job& job);

}  // namespace cliffless::conv
