#pragma once

// The one place where a convolution's output is written last.

#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {

template <class Place, int kRows, int kVectors>
HWY_INLINE void add_per_channel(const float* values, const Place& place,
                                Vec (&sums)[kRows][kVectors]) {
  if constexpr (requires { place.of_row(values, 0); }) {
    if (place.rows_are_channels()) {
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        const Vec value = place.of_row(values, r);
        CLIFFLESS_UNROLL for (Vec& sum : sums[r]) sum = add(sum, value);
      }
      return;
    }
  }
  CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
    const Vec value = place.of_vector(values, v);
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = add(sums[r][v], value);
  }
}

// Ends the sums that a micro-kernel holds in registers. `Place` says where they belong:
//   write(r, vectors)       stores row r
//   read(r, v)              loads a vector back; lacking in a kernel that never accumulates here
//   of_vector(values, v)    what a per-channel array holds for the v-th vector of each row,
//   of_row(values, r)       or for row r, if the place has this and its rows_are_channels()
template <class Place, int kRows, int kVectors>
HWY_INLINE void finish_tile(const Epilogue& epilogue, const Place& place,
                            Vec (&sums)[kRows][kVectors]) {
  // All reads come before any write, since a ragged last vector overlaps the one before it.
  if constexpr (requires { place.read(0, 0); }) {
    if (epilogue.accumulate) {
      CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
        CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = add(sums[r][v], place.read(r, v));
        }
      }
    }
  }
  if (epilogue.bias != nullptr) add_per_channel(epilogue.bias, place, sums);
  if (epilogue.clamps) {
    const Vec low = splat(epilogue.low);
    const Vec high = splat(epilogue.high);
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
      CLIFFLESS_UNROLL for (Vec& sum : sums[r]) sum = at_most(at_least(sum, low), high);
    }
  }
  CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) place.write(r, sums[r]);
}

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
