#pragma once

// One step of one hidden unit of an LSTM (GATES is 4) or a GRU (3), each way.
// GATE and SQUASH are numbers of RnnActivation. RESET is where a GRU has that gate: 0 or 1.

#include "arguments.h"
#include "numbers.cuh"

using namespace cliffless::cuda;

constexpr bool kIsLstm = GATES == 4;
constexpr int kReset = RESET;
constexpr int kUpdate = 1 - RESET;

enum Function { kSigmoid, kTanh, kRelu, kHardSigmoid, kLinear };

template <int kFunction>
__device__ inline float activate(float x) {
  if (kFunction == kSigmoid) return 1 / (1 + expf(-x));
  if (kFunction == kTanh) return tanhf(x);
  if (kFunction == kRelu) return x < 0 ? 0 : x;
  if (kFunction == kHardSigmoid) return x <= -3 ? 0 : x >= 3 ? 1 : x / 6 + 0.5F;
  return x;
}

// The gradient of the function's argument, from its result and that one's gradient.
template <int kFunction>
__device__ inline float through(float y, float grad) {
  if (kFunction == kSigmoid) return grad * y * (1 - y);
  if (kFunction == kTanh) return grad * (1 - y * y);
  if (kFunction == kRelu) return y <= 0 ? 0 : grad;
  if (kFunction == kHardSigmoid) return y > 0 && y < 1 ? grad / 6 : 0;
  return grad;
}

struct State {
  float hidden;
  float cell;
};

// The unit that a thread looks after.
struct Unit {
  __device__ Unit(const RecurrentArguments& job, int sample, int index)
      : job(job), sample(sample), index(index) {}

  // In a tensor of T × B × parts × H, at the step that is taken in this turn.
  __device__ long long at(int turn, int parts = 1, int part = 0) const {
    return (row(turn) * parts + part) * job.hidden + index;
  }
  // In a tensor of planes × B × H.
  __device__ long long in_plane(int plane = 0) const {
    return (plane * 1LL * job.batch + sample) * job.hidden + index;
  }
  __device__ long long row(int turn) const {
    return (job.is_reverse ? job.steps - 1LL - turn : turn) * job.batch + sample;
  }
  __device__ bool counts(int turn) const { return !job.counted || job.counted[row(turn)]; }
  __device__ float mask(int gate) const {
    return job.masks ? load(job.masks, in_plane(job.mask_count > 1 ? gate : 0)) : 1.0F;
  }
  __device__ float bias(int gate) const {
    return job.bias ? load(job.bias, gate * 1LL * job.hidden + index) : 0.0F;
  }

  __device__ State first_state() const {
    return {job.hidden_in ? load(job.hidden_in, in_plane()) : 0.0F,
            job.cell_in ? load(job.cell_in, in_plane()) : 0.0F};
  }
  __device__ void finish(const State& state) const {
    store(job.hidden_out, in_plane(), state.hidden);
    if (kIsLstm) store(job.cell_out, in_plane(), state.cell);
  }
  // Notes what enters one gate's product in this turn.
  __device__ void enter(int turn, int gate, float value) const {
    if (job.factors && gate < job.mask_count) {
      store(job.factors, gate * 1LL * job.steps * job.batch * job.hidden + at(turn), value);
    }
  }

  const RecurrentArguments& job;
  const int sample;
  const int index;
};

// What a step reads from memory. It is fetched apart, to arrive while the product is computed.
struct Drive {
  float of_gate[GATES];
  bool counts;
};

__device__ inline Drive fetch_drive(const Unit& unit, int turn) {
  Drive drive;
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) {
    drive.of_gate[gate] = load(unit.job.sequence_in, unit.at(turn, GATES, gate));
  }
  drive.counts = unit.counts(turn);
  return drive;
}

// `sums` are the recurrent products, with their bias.
__device__ inline void advance(const Unit& unit, int turn, const Drive& drive,
                               const float (&sums)[GATES], State& state) {
  float kept[kSavedValues];
  const float* const driven = drive.of_gate;
  kept[0] = activate<GATE>(driven[0] + sums[0]);
  kept[1] = activate<GATE>(driven[1] + sums[1]);
  State next = state;
#if GATES == 4
  kept[2] = activate<SQUASH>(driven[2] + sums[2]);
  kept[3] = activate<GATE>(driven[3] + sums[3]);
  kept[4] = state.cell;
  next.cell = fmaf(kept[1], state.cell, kept[0] * kept[2]);
  next.hidden = kept[3] * activate<SQUASH>(next.cell);
#else
  kept[2] = activate<SQUASH>(driven[2] + kept[kReset] * sums[2]);
  kept[3] = sums[2];
  kept[4] = state.hidden;
  next.hidden = kept[2] + kept[kUpdate] * (state.hidden - kept[2]);
#endif
  if (drive.counts) state = next;
  store(unit.job.sequence_out, unit.at(turn), state.hidden);
  if (!unit.job.saved) return;
#pragma unroll
  for (int part = 0; part < kSavedValues; ++part) {
    unit.job.saved[unit.at(turn, kSavedValues, part)] = kept[part];
  }
}

struct Memory {
  float kept[kSavedValues];
  float grad_output;
  bool counts;
};

__device__ inline Memory fetch_memory(const Unit& unit, int turn) {
  Memory memory;
#pragma unroll
  for (int part = 0; part < kSavedValues; ++part) {
    memory.kept[part] = unit.job.saved[unit.at(turn, kSavedValues, part)];
  }
  memory.grad_output = unit.job.sequence_in ? load(unit.job.sequence_in, unit.at(turn)) : 0.0F;
  memory.counts = unit.counts(turn);
  return memory;
}

// `grad` comes in as the gradient of the step's state. It leaves as the part of the earlier state's
// that passes through no product, and `of_sums` as the gradient of the products.
__device__ inline void retreat(const Unit& unit, int turn, const Memory& memory, State& grad,
                               float (&of_sums)[GATES]) {
  const float* const kept = memory.kept;
  grad.hidden += memory.grad_output;
#if GATES == 4
  const float squashed = activate<SQUASH>(fmaf(kept[1], kept[4], kept[0] * kept[2]));
  const float of_cell = grad.cell + through<SQUASH>(squashed, grad.hidden * kept[3]);
  of_sums[0] = through<GATE>(kept[0], of_cell * kept[2]);
  of_sums[1] = through<GATE>(kept[1], of_cell * kept[4]);
  of_sums[2] = through<SQUASH>(kept[2], of_cell * kept[0]);
  of_sums[3] = through<GATE>(kept[3], grad.hidden * squashed);
  const float of_candidate = of_sums[2];
  const State earlier = {0, of_cell * kept[1]};
#else
  const float of_candidate = through<SQUASH>(kept[2], grad.hidden * (1 - kept[kUpdate]));
  of_sums[kReset] = through<GATE>(kept[kReset], of_candidate * kept[3]);
  of_sums[kUpdate] = through<GATE>(kept[kUpdate], grad.hidden * (kept[4] - kept[2]));
  of_sums[2] = of_candidate * kept[kReset];
  const State earlier = {grad.hidden * kept[kUpdate], 0};
#endif
  if (memory.counts) grad = earlier;
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) {
    const float of_drive = gate == 2 ? of_candidate : of_sums[gate];
    if (!memory.counts) of_sums[gate] = 0;
    store(unit.job.sequence_out, unit.at(turn, GATES, gate), memory.counts ? of_drive : 0.0F);
    if (!kIsLstm) store(unit.job.factors, unit.at(turn, GATES, gate), of_sums[gate]);
  }
}
