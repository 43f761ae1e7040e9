#include "cliffless/machine.h"

#include <sched.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>

#include "cpu/runtime/host.h"

namespace cliffless {
namespace {

Isa widest_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Older clang does not know "f16c" by name.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (!avx2) return Isa::kBaseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#elif defined(__aarch64__)
  return Isa::kNeon;
#else
  return Isa::kBaseline;
#endif
}

// Some virtual machines hide even this.
bool has_baseline() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("ssse3");
#else
  return true;
#endif
}

// For hosts whose sysfs shows no caches.
void ask_libc_for_caches([[maybe_unused]] Machine& machine) {
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  if (const Index bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) machine.l1_bytes = bytes;
  if (const Index bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) machine.l2_bytes = bytes;
  if (const Index bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); bytes > 0) machine.l3_bytes = bytes;
#endif
}

int permitted_cores() {
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1024 processors.
  const int cores = sched_getaffinity(0, sizeof(mask), mask.data()) == 0
                        ? CPU_COUNT_S(sizeof(mask), mask.data())
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(std::min(cores, host::cpu_quota("").value_or(cores)), 1);
}

// An empty variable counts as unset.
std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Machine read_machine() {
  if (!is_supported(Isa::kBaseline)) throw Error("cliffless needs a processor with SSSE3");
  Machine machine;
  const std::string_view max_isa = setting("CLIFFLESS_MAX_ISA");
  machine.isa = max_isa.empty() ? widest_isa() : host::parse_max_isa(max_isa);
  const std::string_view threads = setting("CLIFFLESS_NUM_THREADS");
  machine.threads = threads.empty() ? permitted_cores() : host::parse_num_threads(threads);
  ask_libc_for_caches(machine);
  host::read_caches("", machine);
  return machine;
}

}  // namespace

std::string_view to_string(Isa isa) {
  switch (isa) {
    case Isa::kBaseline:
      return "baseline";
    case Isa::kNeon:
      return "neon";
    case Isa::kAvx2:
      return "avx2";
    case Isa::kAvx512:
      return "avx512";
  }
  return "unknown";
}

bool is_supported(Isa isa) {
  static const Isa widest = widest_isa();  // Asked once: cpuid traps under a hypervisor.
  if (isa == Isa::kBaseline) return has_baseline();
  return isa == widest || (isa == Isa::kAvx2 && widest == Isa::kAvx512);
}

const Machine& Machine::current() {
  static const Machine machine = read_machine();
  return machine;
}

}  // namespace cliffless
