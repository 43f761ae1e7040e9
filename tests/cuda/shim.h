#pragma once

// What a kernel needs of CUDA to compile for a CPU. mock_driver.cc runs its threads.

#include <math.h>

struct ThreadNumber {
  unsigned x;
};

extern "C" {
extern ThreadNumber threadIdx;
extern ThreadNumber blockIdx;
void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int distance);
}

#define __global__
#define __device__
#define __shared__ static  // Blocks run one after another.
#define __launch_bounds__(...)

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

template <class Arguments>
void call_kernel(void (*kernel)(Arguments, int), void** parameters) {
  kernel(*static_cast<Arguments*>(parameters[0]), *static_cast<int*>(parameters[1]));
}
