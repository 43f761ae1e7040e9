#include "cpu/cost/model.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "cpu/kernels/band.h"
#include "cpu/kernels/blocks.h"

namespace cliffless::kernels {
namespace {

// What the server cores of the last decade have in common.
constexpr double kFmasPerCycle = 2;
constexpr double kLoadsPerCycle = 2;
constexpr double kFmaLatency = 4;
// Loads and FMAs never overlap perfectly: the lesser of the two shows by this share.
constexpr double kExposedShare = 0.088;

// What a load that crosses a cache line takes beyond its own slot.
constexpr double kCrossingSlots = 0.92;
// A lanewise product brings a new line into L1 for most of its loads, and waits for it.
constexpr double kLanewiseSlots = 1.7;
// An input of a band, from L1, from L2 in a stream, and from L2 out of order.
constexpr double kBandSlots = 1.3;
constexpr double kCrowdedSlots = 2.6;
constexpr double kScatteredSlots = 4.8;
constexpr double kMaskedSlots = 2.1;

// These and the like constants of the schedules are fitted to the times that bench/regret records.
constexpr double kCallCycles = 29;
constexpr double kTileCycles = 14;
constexpr double kRunCycles = 1.6;
constexpr double kChainCycles = 3.3;
constexpr double kStoreCycles = 1.4;
constexpr double kMaskedStoreCycles = 3.8;
constexpr double kPermuteCycles = 1;  // Across more than four lanes.
constexpr double kLaneSumCycles = 4.4;

constexpr double kL3FloatsPerCycle = 5.5;
constexpr double kMemoryFloatsPerCycle = 1.4;
constexpr double kUnhiddenMemoryShare = 0.5;

double load_slots(const Table& table, bool unaligned) {
  return unaligned ? 1 + kCrossingSlots * real(table.lanes - 1) / kLineFloats : 1;
}

double step_cycles(double fmas, double loads) {
  const double arithmetic = std::max(fmas / kFmasPerCycle, kFmaLatency);
  const double loading = loads / kLoadsPerCycle;
  return std::max(arithmetic, loading) + kExposedShare * std::min(arithmetic, loading);
}

// Sums tile(size) over the blocks that a kernel cuts `total` into.
template <class Tile>
double over_blocks(Index total, int most, const Tile& tile) {
  constexpr Index kManyRows = 1 << 20;
  if (total > kManyRows) return real(total) / most * tile(most);
  const EvenBlocks blocks(total, most);
  return real(blocks.short_blocks) * tile(blocks.size) +
         (blocks.long_blocks > 0 ? real(blocks.long_blocks) * tile(blocks.size + 1) : 0);
}

double strip_cycles(const Table& table, const ProductShape& shape, Index width) {
  const int vectors = static_cast<int>(ceil_div(width, table.lanes));
  const double slots =
      load_slots(table, shape.unaligned) * (width < table.lanes ? kMaskedSlots : 1);
  const double store = width < table.lanes ? kMaskedStoreCycles : kStoreCycles;
  return over_blocks(shape.rows, contract_rows(table.registers, vectors), [&](int rows) {
    const double sums = rows * vectors;
    const double loads =
        shape.lanewise ? sums * slots * kLanewiseSlots + vectors : rows + vectors * slots;
    return shape.depth * step_cycles(sums, loads) + shape.runs * kRunCycles + kTileCycles +
           sums * store;
  });
}

}  // namespace

double contract_cycles(const Table& table, const ProductShape& shape, int vectors) {
  const Index width = vectors * table.lanes;
  const Index whole =
      shape.columns / width -
      (!shape.packed && joins_last_strip(shape.columns, vectors, table.lanes) ? 1 : 0);
  const Index rest = shape.columns - whole * width;
  return kCallCycles + (whole > 0 ? real(whole) * strip_cycles(table, shape, width) : 0) +
         (rest > 0 ? strip_cycles(table, shape, rest) : 0);
}

int best_vectors(const Table& table, const ProductShape& shape, int most) {
  most = static_cast<int>(std::min<Index>(most, ceil_div(shape.columns, table.lanes)));
  int best = 1;
  double least = HUGE_VAL;
  for (const int vectors : {2, 4, 3, 6, 8}) {
    const int usable = std::min(vectors, most);
    // Strips of whole cache lines are worth a little more than the model says.
    const double lean = usable * table.lanes % kLineFloats == 0 ? 1 : 1.03;
    if (const double cycles = contract_cycles(table, shape, usable) * lean; cycles < least * 0.99) {
      least = cycles;
      best = usable;
    }
  }
  return best;
}

double slide_cycles(const Table& table, const ProductShape& shape) {
  const double taps = shape.runs > 0 ? shape.depth / shape.runs : 0;
  const double slots = load_slots(table, true);
  const double column = over_blocks(shape.rows, kMaxSlideRows, [&](int rows) {
    const double chain = step_cycles(rows * taps, taps + (rows + taps - 1) * slots);
    return shape.runs * (std::max(chain, taps * kFmaLatency) + kChainCycles) + kTileCycles +
           rows * kStoreCycles;
  });
  return kCallCycles + real(ceil_div(shape.columns, table.lanes)) * column;
}

double band_cycles(const BandShape& shape) {
  constexpr double kSums = kBandRows * kBandVectors;
  const double inputs = (kBandRows - 1) * std::min(real(shape.stride), shape.taps) + shape.taps;
  const double slots = !shape.is_crowded ? kBandSlots
                       : shape.is_stream ? kCrowdedSlots
                                         : kScatteredSlots;
  const double moves = inputs * slots + shape.taps * (shape.is_grad ? 2 : 1);
  const double column = step_cycles(kSums * shape.taps, kBandVectors * moves) + kRunCycles;
  const double turn = shape.columns * column + (shape.turns > 4 ? kSums * kPermuteCycles : 0);
  return real(shape.turns) * turn + kSums * kStoreCycles;
}

double dot_cycles(const Table& table, const ProductShape& shape) {
  const double slots = load_slots(table, shape.unaligned);
  const double steps = shape.runs * std::ceil(shape.depth / shape.runs / real(table.lanes));
  return kCallCycles + over_blocks(shape.rows, dot_rows(table.registers), [&](int rows) {
           return over_blocks(shape.columns, dot_columns(table.registers, rows), [&](int columns) {
             return steps * step_cycles(rows * columns, (rows + columns) * slots) +
                    shape.runs * 2 * kRunCycles + kTileCycles + rows * columns * kLaneSumCycles;
           });
         });
}

double winograd_cycles(int size, int points) {
  // Moving the vectors takes longer than the arithmetic on them.
  constexpr double kPointCycles = 1.9;
  constexpr double kInnerCycles = 0.61;
  return kTileCycles + points * points * kPointCycles + size * (size + points) * kInnerCycles;
}

double memory_cycles(const Machine& machine, double floats, double working_floats) {
  const double bytes = working_floats * kFloatBytes;
  if (bytes <= real(machine.l2_bytes)) return 0;
  // The last level is shared with other cores and programs.
  const double cached = std::min(1.0, real(machine.l3_bytes) / 2 / bytes);
  return floats * (cached / kL3FloatsPerCycle + (1 - cached) / kMemoryFloatsPerCycle);
}

double overlapped(double compute_cycles, double memory_cycles) {
  return std::max(compute_cycles, memory_cycles) +
         kUnhiddenMemoryShare * std::min(compute_cycles, memory_cycles);
}

}  // namespace cliffless::kernels
