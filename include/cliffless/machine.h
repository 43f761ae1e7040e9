#pragma once

#include <cstdint>
#include <string_view>

#include "cliffless/export.h"
#include "cliffless/tensor.h"

namespace cliffless {

enum class Isa : std::uint8_t { kBaseline, kNeon, kAvx2, kAvx512 };

// The spelling that CLIFFLESS_MAX_ISA takes.
CLIFFLESS_API std::string_view to_string(Isa isa);

// Whether this processor and this build can run kernels for `isa`.
CLIFFLESS_API bool is_supported(Isa isa);

// What a plan is made for. Any machine of this architecture can be planned for; only a supported
// one can be run on.
struct CLIFFLESS_API Machine {
  Isa isa = Isa::kBaseline;
  Index l1_bytes = Index{32} << 10;   // Data cache of one core.
  Index l2_bytes = Index{512} << 10;  // Of one core.
  Index l3_bytes = Index{32} << 20;   // Shared.
  int threads = 1;                    // Decides how work is shared out, never the result.

  // This machine, within CLIFFLESS_MAX_ISA. Its threads are CLIFFLESS_NUM_THREADS, or else what
  // affinity and the container's CPU quota allow. Read once; throws Error if a variable holds a bad
  // value.
  static const Machine& current();
};

}  // namespace cliffless
