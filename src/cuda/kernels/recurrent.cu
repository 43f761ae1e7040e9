// The time loop of an LSTM or GRU; cells.cuh names more macros. BACKWARD chooses the pass.
//
// With a WIDTH, which is the hidden size rounded up, one launch takes all steps: a block has one
// sample, and each of its threads keeps one line of the weight in registers. With a WIDTH of 0 a
// launch takes one step, between products of PyTorch's.

#include "cells.cuh"

#if WIDTH > 0

// Row `index` of one gate's matrix, or in the backward pass that column. Past the end it is zero.
__device__ inline void load_line(const RecurrentArguments& job, int gate, int index,
                                 float (&line)[WIDTH]) {
  const long long across = BACKWARD ? job.column_stride : job.row_stride;
  const long long along = BACKWARD ? job.row_stride : job.column_stride;
  const Number* at = address(job.weight, gate * 1LL * job.hidden * job.row_stride + index * across);
#pragma unroll
  for (int term = 0; term < WIDTH; ++term, at += along) {
    line[term] = index < job.hidden && term < job.hidden ? widen(*at) : 0.0F;
  }
}

__device__ inline float dot(const float (&line)[WIDTH], const float* vector) {
  float sums[4] = {};  // Apart, so that no FMA waits for the one before.
#pragma unroll
  for (int term = 0; term < WIDTH; ++term) {
    sums[term % 4] = fmaf(line[term], vector[term], sums[term % 4]);
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// The threads of the first gate also look after the units.
extern "C" __global__ void __launch_bounds__(GATES* WIDTH, 1)
    cliffless_kernel(const RecurrentArguments job, int /*step*/) {
  alignas(16) __shared__ float factors[GATES][WIDTH];
  __shared__ float products[GATES][WIDTH];
  const int own_gate = threadIdx.x / WIDTH;
  const int index = threadIdx.x % WIDTH;
  const Unit unit(job, blockIdx.x, index);
  const bool is_inside = index < job.hidden;
  const bool has_unit = is_inside && own_gate == 0;
  float line[WIDTH];
  load_line(job, own_gate, index, line);
  if (!is_inside) factors[own_gate][index] = 0;
  State state = has_unit ? unit.first_state() : State{};

#if !BACKWARD
  const float bias = is_inside ? unit.bias(own_gate) : 0.0F;
  float masks[GATES];
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) masks[gate] = has_unit ? unit.mask(gate) : 0.0F;
  for (int turn = 0; turn < job.steps; ++turn) {
    Drive drive = {};
    if (has_unit) {
      drive = fetch_drive(unit, turn);
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) {
        unit.enter(turn, gate, factors[gate][index] = state.hidden * masks[gate]);
      }
    }
    __syncthreads();  // The state is whole.
    products[own_gate][index] = dot(line, factors[own_gate]) + bias;
    __syncthreads();  // So are the products.
    if (has_unit) {
      float sums[GATES];
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) sums[gate] = products[gate][index];
      advance(unit, turn, drive, sums, state);
    }
  }
#else
  const float mask = is_inside ? unit.mask(own_gate) : 0.0F;
  Memory memory = has_unit ? fetch_memory(unit, job.steps - 1) : Memory{};
  for (int turn = job.steps - 1; turn >= 0; --turn) {
    const bool counts = memory.counts;
    if (has_unit) {
      float of_sums[GATES];
      retreat(unit, turn, memory, state, of_sums);
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) factors[gate][index] = of_sums[gate];
      if (turn > 0) memory = fetch_memory(unit, turn - 1);
    }
    __syncthreads();  // The gates' gradients are whole.
    products[own_gate][index] = dot(line, factors[own_gate]) * mask;
    __syncthreads();  // So are their products.
    if (has_unit && counts) {
#pragma unroll
      for (int gate = 0; gate < GATES; ++gate) state.hidden += products[gate][index];
    }
  }
#endif
  if (has_unit) unit.finish(state);
}

#else

// Forward, the turns go from -1, which only reads the first state. Backward they go down to -1,
// which only writes its gradient.
extern "C" __global__ void __launch_bounds__(kBlockThreads, 1)
    cliffless_kernel(const RecurrentArguments job, int turn) {
  const unsigned thread = blockIdx.x * kBlockThreads + threadIdx.x;
  if (thread >= job.batch * 1U * job.hidden) return;
  const Unit unit(job, thread / job.hidden, thread % job.hidden);
  const bool is_first = turn == (BACKWARD ? job.steps - 1 : -1);
  State state = is_first ? unit.first_state()
                         : State{job.carry[unit.in_plane(0)], job.carry[unit.in_plane(1)]};
  float sums[GATES];
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) {
    sums[gate] = is_first ? 0.0F : load(job.products, unit.in_plane(gate));
  }

#if !BACKWARD
#pragma unroll
  for (int gate = 0; gate < GATES; ++gate) sums[gate] += unit.bias(gate);
  if (!is_first) advance(unit, turn, fetch_drive(unit, turn), sums, state);
  if (turn + 1 == job.steps) return unit.finish(state);
  for (int gate = 0; gate < job.mask_count; ++gate) {
    unit.enter(turn + 1, gate, state.hidden * unit.mask(gate));
  }
#else
  if (!is_first && unit.counts(turn + 1)) {
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) state.hidden += sums[gate] * unit.mask(gate);
  }
  if (turn < 0) return unit.finish(state);
  retreat(unit, turn, fetch_memory(unit, turn), state, sums);
#endif
  job.carry[unit.in_plane(0)] = state.hidden;
  job.carry[unit.in_plane(1)] = state.cell;
}

#endif
