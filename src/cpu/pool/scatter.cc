// Cuts the gradient of max pooling into runs of consecutive positions, each summed in the cache.

#include "cpu/pool/job.h"

#include "cpu/cost/blocking.h"

namespace cliffless::pool {
namespace {

using namespace blocking::pool;

using kernels::PoolLoops;
using kernels::PoolScatter;

// Fits in L2, and with a window's span in the range of short indices.
constexpr Index kMostPositions = 1 << 14;

// Folds outer loops into the innermost for as long as both sets of steps allow.
void merge_loops(PoolLoops& counts, const PoolLoops& steps, const PoolLoops& other_steps) {
  for (int axis = 1; axis >= 0; --axis) {
    const bool continues =
        steps[axis] == counts[2] * steps[2] && other_steps[axis] == counts[2] * other_steps[2];
    if (counts[axis] != 1 && !continues) return;
    counts[2] *= counts[axis];
    counts[axis] = 1;
  }
}

class Scatter final : public Schedule {
 public:
  explicit Scatter(const Job& job) : job_(job) {
    // Interleaved planes stay with one worker, or their cache lines would go back and forth.
    const bool are_interleaved = job.result.plane == 1;
    if (!are_interleaved) {
      plane_blocks_ = std::min(job.planes, ceil_div(job.wanted_tasks, job.images));
    }
    const Index positions = job.axes[0].input * job.axes[1].input * job.axes[2].input;
    const Index parts = ceil_div(job.wanted_tasks, job.images * plane_blocks_);
    Index room = std::min(kMostPositions, ceil_div(positions, parts));
    for (int axis = 2; axis >= 0; --axis) {
      const Axis& along = job.axes[axis];
      // Cuts between windows spare looking at an output twice.
      const Index unit = along.stride <= room ? along.stride : 1;
      tile_[axis] = along.input <= room ? along.input : even_piece(along.input, room, unit);
      tiles_[axis] = ceil_div(along.input, tile_[axis]);
      room = std::max<Index>(room / along.input, 1);
    }
  }

  std::string describe() const override { return "scattered in cache"; }

  Index tasks() const override {
    return job_.images * plane_blocks_ * tiles_[0] * tiles_[1] * tiles_[2];
  }

  Index worker_bytes() const override {
    Arena counter;
    take_buffer(counter);
    return counter.bytes();
  }

  void work(const Operands& operands, TaskQueue& queue, Arena arena) const override {
    float* const buffer = take_buffer(arena);
    for (Index task = 0; queue.claim(task);) job_.kernels->scatter(place(task, operands, buffer));
  }

 private:
  float* take_buffer(Arena& arena) const {
    return arena.take<float>(tile_[0] * tile_[1] * tile_[2] + PoolScatter::kSpare);
  }

  PoolScatter place(Index task, const Operands& operands, float* buffer) const {
    PoolScatter args{.buffer = buffer,
                     .source_plane = job_.source.plane,
                     .winner_plane = job_.winners.plane,
                     .result_plane = job_.result.plane,
                     .source_steps = job_.source.axes,
                     .winner_steps = job_.winners.axes,
                     .result_steps = job_.result.axes};
    PoolLoops first_input{};
    PoolLoops first_output{};
    for (int axis = 2; axis >= 0; task /= tiles_[axis--]) {
      const Range inputs = piece(task % tiles_[axis], tile_[axis], job_.axes[axis].input);
      first_input[axis] = inputs.begin;
      args.inputs[axis] = inputs.size();
      first_output[axis] = job_.window(axis, inputs.begin).begin;
      args.outputs[axis] = job_.window(axis, inputs.end - 1).end - first_output[axis];
    }
    const Range planes = even_part(task % plane_blocks_, plane_blocks_, job_.planes);
    const auto offset = [&](const Steps& steps, const PoolLoops& at) {
      return task / plane_blocks_ * steps.image + planes.begin * steps.plane +
             at[0] * steps.axes[0] + at[1] * steps.axes[1] + at[2] * steps.axes[2];
    };
    args.planes = planes.size();
    args.source = operands.source + offset(job_.source, first_output);
    args.winners = operands.winners + offset(job_.winners, first_output);
    args.result = operands.result + offset(job_.result, first_input);
    args.first = (first_input[0] * job_.axes[1].input + first_input[1]) * job_.axes[2].input +
                 first_input[2];
    merge_loops(args.outputs, args.source_steps, args.winner_steps);
    merge_loops(args.inputs, args.result_steps, args.result_steps);
    args.stream =
        args.result_steps[2] == 1 && args.inputs[2] >= kShortestStream && job_.outgrows_cache();
    return args;
  }

  Job job_;
  Index plane_blocks_ = 1;
  PoolLoops tile_{};
  PoolLoops tiles_{};
};

}  // namespace

std::unique_ptr<Schedule> scatter(const Job& job) { return std::make_unique<Scatter>(job); }

}  // namespace cliffless::pool
