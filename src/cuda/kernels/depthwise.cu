// Depthwise convolution in 1D to 3D. A thread slides the filter along the first axis, with its
// window in registers, while its warp reads neighbouring addresses through L1.
//
// TAPS, STEP and DILATION are the first axis's. LANES is 32 where neighbouring threads take
// neighbouring channels, and otherwise 1. WEIGHT_GRADIENT chooses the pass.

#include "arguments.h"
#include "numbers.cuh"

using namespace cliffless::cuda;

constexpr int kWindow = (kRun - 1) * STEP + (TAPS - 1) * DILATION + 1;
// With 0 the compiler chooses, and would spill a long window to make room for more blocks.
constexpr int kLeastBlocks = kWindow > 24 ? 1 : 0;

struct Place {
  int at[4];  // The first output of a run.
};

__device__ inline Place place_of(const DepthwiseArguments& job, unsigned run) {
  const unsigned along = (job.axes[0].outputs + kRun - 1) / kRun;
  Place place;
  place.at[1] = run % job.axes[1].outputs;
  run /= job.axes[1].outputs;
  place.at[0] = run % along * kRun;
  run /= along;
  place.at[2] = run % job.axes[2].outputs;
  place.at[3] = run / job.axes[2].outputs;
  return place;
}

__device__ inline long long output_offset(const DepthwiseArguments& job, const Place& place,
                                          int channel) {
  long long offset = channel * job.channels.output_stride;
#pragma unroll
  for (int axis = 0; axis < 4; ++axis) offset += place.at[axis] * job.axes[axis].output_stride;
  return offset;
}

// Adds the source's place to `offset`. False if the tap falls on padding.
__device__ inline bool meet(const DepthwiseAxis& axis, int output, int tap, long long& offset) {
  int at = output * axis.step + tap * axis.dilation + axis.offset;
  if (axis.divisor > 1) {
    if (at % axis.divisor != 0) return false;
    at /= axis.divisor;
  }
  offset += at * axis.source_stride;
  return at >= 0 && at < axis.sources;
}

__device__ inline void load_window(const DepthwiseArguments& job, long long line, int first_output,
                                   float (&window)[kWindow]) {
  const DepthwiseAxis& axis = job.axes[0];
  int first = first_output * STEP + axis.offset;
  long long stride = axis.source_stride;
#ifdef __CUDACC__
  // Otherwise each place's offset and bound is computed before the caller's loops, and spills.
  asm volatile("" : "+r"(first), "+l"(stride));
#endif
  const Number* at = address(job.source, line + first * axis.source_stride);
#pragma unroll
  for (int index = 0; index < kWindow; ++index, at += stride) {
    const bool is_inside = static_cast<unsigned>(first + index) < axis.sources + 0U;
    window[index] = is_inside ? widen(*at) : 0.0F;
  }
}

#if !WEIGHT_GRADIENT

__device__ inline void add_line(const DepthwiseArguments& job, long long line, long long taps,
                                int first_output, float (&sums)[kRun]) {
  float window[kWindow];
  load_window(job, line, first_output, window);
  const Number* at = address(job.weight, taps);
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap, at += job.axes[0].tap_stride) {
    const float weight = widen(*at);
#pragma unroll
    for (int output = 0; output < kRun; ++output) {
      sums[output] = fmaf(weight, window[output * STEP + tap * DILATION], sums[output]);
    }
  }
}

// The output, or with a flipped filter the input's gradient.
extern "C" __global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    cliffless_kernel(const DepthwiseArguments job, int /*step*/) {
  const unsigned thread = blockIdx.x * kBlockThreads + threadIdx.x;
  const unsigned channels = job.channels.outputs;
  if (thread >= job.runs * channels) return;
  const int channel = LANES > 1 ? thread % channels : thread / job.runs;
  const Place place = place_of(job, LANES > 1 ? thread / channels : thread % job.runs);

  float sums[kRun] = {};
  for (int far = 0; far < job.axes[3].taps; ++far) {
    long long volume = channel * job.channels.source_stride;
    if (!meet(job.axes[3], place.at[3], far, volume)) continue;
    for (int middle = 0; middle < job.axes[2].taps; ++middle) {
      long long plane = volume;
      if (!meet(job.axes[2], place.at[2], middle, plane)) continue;
      const long long taps = job.first_tap + channel * job.channels.tap_stride +
                             far * job.axes[3].tap_stride + middle * job.axes[2].tap_stride;
#pragma unroll 1
      for (int near = 0; near < job.axes[1].taps; ++near) {
        long long line = plane;
        if (!meet(job.axes[1], place.at[1], near, line)) continue;
        add_line(job, line, taps + near * job.axes[1].tap_stride, place.at[0], sums);
      }
    }
  }

  const float bias = job.bias ? load(job.bias, channel) : 0.0F;
  const long long first = output_offset(job, place, channel);
#pragma unroll
  for (int output = 0; output < kRun; ++output) {
    if (place.at[0] + output < job.axes[0].outputs) {
      store(job.output, first + output * job.axes[0].output_stride, sums[output] + bias);
    }
  }
}

#else

constexpr int kWorkers = kBlockThreads / LANES;  // The threads of a block that share a channel.
constexpr int kWarps = kBlockThreads / kWarpThreads;

__device__ inline void add_run(const DepthwiseArguments& job, const Place& place, int channel,
                               long long line, float (&sums)[TAPS]) {
  float window[kWindow];
  load_window(job, line, place.at[0], window);
  const long long first = output_offset(job, place, channel);
#pragma unroll
  for (int output = 0; output < kRun; ++output) {
    // Left out, since a zero in its place would let a NaN in the window through.
    if (place.at[0] + output >= job.axes[0].outputs) continue;
    const float grad = load(job.output, first + output * job.axes[0].output_stride);
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      sums[tap] = fmaf(grad, window[output * STEP + tap * DILATION], sums[tap]);
    }
  }
}

// Over the threads of one channel, in a fixed order. The first warp gets the result.
static __device__ float sum_over_block(float value) {
  __shared__ float of_warps[kWarps][LANES];
#pragma unroll
  for (int distance = kWarpThreads / 2; distance >= LANES; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  const unsigned lane = threadIdx.x % kWarpThreads;
  if (lane < LANES) of_warps[threadIdx.x / kWarpThreads][lane] = value;
  __syncthreads();  // Every warp has written.
  float total = 0;
  if (threadIdx.x < LANES) {
    for (int warp = 0; warp < kWarps; ++warp) total += of_warps[warp][lane];
  }
  __syncthreads();  // The next tap may be written.
  return total;
}

// A block takes LANES channels, one line of the filter, and one split of the runs.
extern "C" __global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    cliffless_kernel(const DepthwiseArguments job, int /*step*/) {
  unsigned block = blockIdx.x;
  int tap_of[4] = {};
#pragma unroll
  for (int axis = 1; axis < 4; ++axis) {
    tap_of[axis] = block % job.axes[axis].taps;
    block /= job.axes[axis].taps;
  }
  const int split = block % job.splits;
  const int channel = block / job.splits * LANES + threadIdx.x % LANES;
  const unsigned runs = channel < job.channels.outputs ? job.runs : 0;

  float sums[TAPS] = {};
  for (unsigned run = split * kWorkers + threadIdx.x / LANES; run < runs;
       run += job.splits * kWorkers) {
    const Place place = place_of(job, run);
    long long line = channel * job.channels.source_stride;
    if (meet(job.axes[1], place.at[1], tap_of[1], line) &&
        meet(job.axes[2], place.at[2], tap_of[2], line) &&
        meet(job.axes[3], place.at[3], tap_of[3], line)) {
      add_run(job, place, channel, line, sums);
    }
  }

  long long at = split * job.split_stride + channel * job.channels.tap_stride;
#pragma unroll
  for (int axis = 1; axis < 4; ++axis) at += tap_of[axis] * job.axes[axis].tap_stride;
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap, at += job.axes[0].tap_stride) {
    const float total = sum_over_block(sums[tap]);
    if (threadIdx.x < LANES && runs > 0) static_cast<float*>(job.weight)[at] = total;
  }
}

#endif
