#include "support/targets.h"

namespace cliffless::kernels::wide {
const Table& table();
}

namespace cliffless::testing {

std::vector<Target> targets() {
  std::vector<Target> list;
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    if (!is_supported(isa)) continue;
    Target target{std::string(to_string(isa))};
    target.options.machine.isa = isa;
    list.push_back(target);
  }
#if defined(__x86_64__)
  if (is_supported(Isa::kAvx2) && !is_supported(Isa::kAvx512)) {
    list.push_back({.name = "16 emulated lanes", .table = &kernels::wide::table()});
  }
#endif
  return list;
}

std::vector<ConvPlan> Target::candidates(const ConvProblem& problem, ConvPass pass,
                                         const ConvStrides& strides) const {
  return ConvPlanner::candidates(problem, pass, strides, options, {table});
}

ConvPlan Target::chosen(const ConvProblem& problem, ConvPass pass,
                        const ConvStrides& strides) const {
  if (table != nullptr) return candidates(problem, pass, strides).at(0);
  return {problem, pass, strides, options};
}

Target Target::with_threads(int threads) const {
  Target target = *this;
  target.options.machine.threads = threads;
  return target;
}

Target Target::with_caches(Index l1_bytes, Index l2_bytes) const {
  Target target = *this;
  target.options.machine.l1_bytes = l1_bytes;
  target.options.machine.l2_bytes = l2_bytes;
  target.options.machine.l3_bytes = 4 * l2_bytes;
  return target;
}

}  // namespace cliffless::testing
