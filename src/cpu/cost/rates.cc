#include "cpu/cost/rates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>

namespace cliffless::cost {
namespace {

struct Entry {
  Microarchitecture microarchitecture;
  Rates rates;
};

constexpr Entry kEntries[] = {
#include "all_rates.inc"  // The build lists the files of rates/ there.
};

Rates mean_rates() {
  const auto mean = [](double Rates::* rate) {
    double logarithm = 0;
    for (const Entry& entry : kEntries) logarithm += std::log(entry.rates.*rate);
    // Rounded, so that no plan depends on the last bits of the maths library.
    return static_cast<float>(std::exp(logarithm / std::size(kEntries)));
  };
#define CLIFFLESS_MEAN(name) mean(&Rates::name),
  Rates rates{CLIFFLESS_FOR_EACH_RATE(CLIFFLESS_MEAN)};
#undef CLIFFLESS_MEAN
  // The FMA is the unit, so a processor that takes its vectors in halves is fitted at half its
  // clock. Most do not, and the median passes over those.
  std::array<double, std::size(kEntries)> clocks{};
  std::ranges::transform(kEntries, clocks.begin(),
                         [](const Entry& entry) { return entry.rates.gigahertz; });
  std::ranges::sort(clocks);
  rates.gigahertz = clocks[clocks.size() / 2];
  return rates;
}

}  // namespace

Microarchitecture Microarchitecture::of(const Machine& machine) {
  return {machine.isa, machine.l1_bytes >> 10, machine.l2_bytes >> 10,
          machine.l3_bytes % (Index{16} << 20) == 0};
}

const Rates& default_rates() {
  static const Rates kMean = mean_rates();
  return kMean;
}

const Rates& rates_of(const Machine& machine) {
  for (const Entry& entry : kEntries) {
    if (entry.microarchitecture == Microarchitecture::of(machine)) return entry.rates;
  }
  return default_rates();
}

}  // namespace cliffless::cost
