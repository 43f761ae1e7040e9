#pragma once

// `Number` is the tensors' type, by TYPE: 0 is float32, 1 bfloat16 and 2 float16. Sums are float32.

#if TYPE == 0

using Number = float;
__device__ inline float widen(Number value) { return value; }
__device__ inline Number narrow(float value) { return value; }

#elif TYPE == 1

using Number = unsigned short;
__device__ inline float widen(Number value) { return __uint_as_float(unsigned{value} << 16); }
// By hand, since sm_75 has no instruction for it.
__device__ inline Number narrow(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#elif defined(__CUDACC__)

using Number = unsigned short;
__device__ inline float widen(Number value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
  return wide;
}
__device__ inline Number narrow(float value) {
  Number rounded;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
  return rounded;
}

#else  // The tests run the kernels on a CPU.

using Number = _Float16;
inline float widen(Number value) { return value; }
inline Number narrow(float value) { return static_cast<Number>(value); }

#endif

// Long unrolled loops step a pointer. With an offset, some compilers spill the addresses.
__device__ inline const Number* address(const void* numbers, long long at) {
  return static_cast<const Number*>(numbers) + at;
}

__device__ inline float load(const void* numbers, long long at) {
  return widen(*address(numbers, at));
}

__device__ inline void store(void* numbers, long long at, float value) {
  static_cast<Number*>(numbers)[at] = narrow(value);
}
