#pragma once

// What one microarchitecture takes for each kind of work. `bench/run fit` measures the machine that
// it runs on, and writes that machine's file in rates/.

#include "cliffless/machine.h"

// Each is in cycles of one core, unless it says otherwise.
#define CLIFFLESS_FOR_EACH_RATE(RATE)                                                              \
  /* Arithmetic */                                                                                 \
  RATE(gigahertz)   /* Turns cycles into time. No choice depends on it. */                         \
  RATE(fma)         /* A vector FMA. */                                                            \
  RATE(fma_latency) /* Until its result can be used. */                                            \
  RATE(shuffle)     /* Across the whole vector. */                                                 \
  RATE(transform)   /* A vector of one Winograd point, besides the arithmetic. */                  \
  /* Loads and stores in L1 */                                                                     \
  RATE(load)                                                                                       \
  RATE(split_load) /* What crossing a cache line adds. */                                          \
  RATE(store)                                                                                      \
  RATE(masked)       /* A factor, for part of a vector. */                                         \
  RATE(exposed_load) /* The share of the lesser of loads and FMAs that the greater cannot hide. */ \
  /* L2, for a load that waits for its line */                                                     \
  RATE(l2_stream)   /* In address order. */                                                        \
  RATE(l2_conflict) /* In order, but evicting lines that are still needed. */                      \
  RATE(l2_scatter)  /* Out of order. */                                                            \
  /* L2, as a factor on a product's time, by how its operands lie */                               \
  RATE(packed)                                                                                     \
  RATE(streamed)       /* For each operand that passes through L1 once. */                         \
  RATE(strided)        /* Broadcast from planes. */                                                \
  RATE(aliased_pixels) /* On a few cache sets. */                                                  \
  RATE(aliased_planes)                                                                             \
  /* Each float that comes from further away */                                                    \
  RATE(l3)                                                                                         \
  RATE(memory)                                                                                     \
  RATE(memory_strided) /* The share that is added where pixels are read a line at a time, */       \
  RATE(memory_far)     /* and where the hardware sees no stream at all. */                         \
  RATE(staged_piece)   /* Waiting for each separate piece that a staged tile is read from. */      \
  RATE(exposed_memory) /* As exposed_load, of memory and arithmetic. */                            \
  /* Packing and staging */                                                                        \
  RATE(copy_vector)                                                                                \
  RATE(copy_transposed) /* A vector. */                                                            \
  RATE(copy_element)                                                                               \
  RATE(copy_row)                                                                                   \
  /* Starting each loop, from the inside out */                                                    \
  RATE(run)                                                                                        \
  RATE(micro_tile)                                                                                 \
  RATE(kernel_call)                                                                                \
  RATE(block)                                                                                      \
  RATE(task)                                                                                       \
  /* Threads */                                                                                    \
  RATE(fork)         /* Waking workers, and waiting for them. */                                   \
  RATE(added_worker) /* What each adds to the speed of one, sharing bandwidth and power. */

namespace cliffless::cost {

struct Rates {
#define CLIFFLESS_DECLARE(name) double name;
  CLIFFLESS_FOR_EACH_RATE(CLIFFLESS_DECLARE)
#undef CLIFFLESS_DECLARE
  // Whether to fetch the next tile in software. On Intel's servers that costs up to half again.
  bool fetches_ahead = false;
};

// Told by the instruction set and the caches, so that results depend on nothing else.
struct Microarchitecture {
  static Microarchitecture of(const Machine& machine);
  bool operator==(const Microarchitecture&) const = default;

  Isa isa;
  Index l1_kilobytes;
  Index l2_kilobytes;
  bool has_round_l3;  // A multiple of 16 MB, which tells Zen 4 from Skylake-SP.
};

// Those of the machine's microarchitecture, or else the default.
const Rates& rates_of(const Machine& machine);

// The geometric mean of all that are known, so that it leans on no one processor's strengths.
// It leaves fetching to the hardware.
const Rates& default_rates();

}  // namespace cliffless::cost
