#include "cpu/kernels/kernels.h"

namespace cliffless::kernels {

namespace baseline {
const Table& table();
}
namespace avx2 {
const Table& table();
}
namespace avx512 {
const Table& table();
}

const Table& table([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return avx512::table();
  if (isa == Isa::kAvx2) return avx2::table();
#endif
  // NEON is the baseline of aarch64.
  return baseline::table();
}

}  // namespace cliffless::kernels
