#include "cpu/cost/model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "cpu/kernels/band.h"
#include "cpu/kernels/blocks.h"

namespace cliffless::cost {
namespace {

using namespace blocking::common;

// Sums tile(size) over the blocks that a kernel cuts `total` into.
template <class Tile>
double over_blocks(Index total, int most, const Tile& tile) {
  constexpr Index kManyRows = 1 << 20;
  if (total > kManyRows) return real(total) / most * tile(most);
  const kernels::EvenBlocks blocks(total, most);
  return real(blocks.short_blocks) * tile(blocks.size) +
         (blocks.long_blocks > 0 ? real(blocks.long_blocks) * tile(blocks.size + 1) : 0);
}

}  // namespace

double Model::load(bool unaligned) const {
  return rates().load +
         (unaligned ? rates().split_load * real(table().lanes - 1) / kLineFloats : 0);
}

// One term of all the sums of a micro-tile.
double Model::step(double fmas, double load_cycles) const {
  const double arithmetic = std::max(fmas * rates().fma, rates().fma_latency);
  return std::max(arithmetic, load_cycles) +
         rates().exposed_load * std::min(arithmetic, load_cycles);
}

double Model::strip(const ProductShape& shape, Index width) const {
  const Rates& rate = rates();
  const int vectors = static_cast<int>(ceil_div(width, table().lanes));
  const double masked = width < table().lanes ? rate.masked : 1;
  const double vector = load(shape.unaligned) * masked;
  return over_blocks(shape.rows, kernels::contract_rows(table().registers, vectors), [&](int rows) {
    const double sums = rows * vectors;
    // A lanewise product brings a new line into L1 for most of its loads.
    const double loads = shape.lanewise ? sums * rate.l2_stream * masked + vectors * rate.load
                                        : rows * rate.load + vectors * vector;
    return shape.depth * step(sums, loads) + shape.runs * rate.run + rate.micro_tile +
           sums * rate.store * masked;
  });
}

double Model::contract(const ProductShape& shape, int vectors) const {
  const Index width = vectors * table().lanes;
  const bool joins =
      !shape.packed && kernels::joins_last_strip(shape.columns, vectors, table().lanes);
  const Index whole = shape.columns / width - (joins ? 1 : 0);
  const Index rest = shape.columns - whole * width;
  return rates().kernel_call + (whole > 0 ? real(whole) * strip(shape, width) : 0) +
         (rest > 0 ? strip(shape, rest) : 0);
}

int Model::best_vectors(const ProductShape& shape, int most) const {
  most = static_cast<int>(std::min<Index>(most, ceil_div(shape.columns, table().lanes)));
  int best = 1;
  double least = HUGE_VAL;
  for (const int vectors : {2, 4, 3, 6, 8}) {
    const int usable = std::min(vectors, most);
    const double handicap = usable * table().lanes % kLineFloats == 0 ? 1 : kPartLineHandicap;
    if (const double cycles = contract(shape, usable) * handicap; cycles < least * kClearWin) {
      least = cycles;
      best = usable;
    }
  }
  return best;
}

double Model::slide(const ProductShape& shape) const {
  const Rates& rate = rates();
  const double taps = shape.runs > 0 ? shape.depth / shape.runs : 0;
  const double column = over_blocks(shape.rows, kernels::kMaxSlideRows, [&](int rows) {
    const double chain = step(rows * taps, taps * rate.load + (rows + taps - 1) * load(true));
    return shape.runs * (std::max(chain, taps * rate.fma_latency) + 2 * rate.run) +
           rate.micro_tile + rows * rate.store;
  });
  return rate.kernel_call + real(ceil_div(shape.columns, table().lanes)) * column;
}

double Model::band(const BandShape& shape) const {
  using kernels::kBandRows;
  constexpr double kSums = kBandRows * kernels::kBandVectors;
  const Rates& rate = rates();
  const double inputs = (kBandRows - 1) * std::min(real(shape.stride), shape.taps) + shape.taps;
  // Unless they crowd each other out, about half of the inputs are still in L1.
  const double input = !shape.is_crowded ? (rate.load + rate.l2_stream) / 2
                       : shape.is_stream ? rate.l2_conflict
                                         : rate.l2_scatter;
  const double moves = inputs * input + shape.taps * (shape.is_grad ? 2 : 1) * rate.load;
  const double column = step(kSums * shape.taps, kernels::kBandVectors * moves) + rate.run;
  const double turn = shape.columns * column + (shape.turns > 4 ? kSums * rate.shuffle : 0);
  return real(shape.turns) * turn + kSums * rate.store;
}

double Model::dot(const ProductShape& shape) const {
  const Rates& rate = rates();
  const int registers = table().registers;
  const double steps = shape.runs * std::ceil(shape.depth / shape.runs / real(table().lanes));
  const double lane_sum =
      std::countr_zero(static_cast<unsigned>(table().lanes)) * rate.shuffle + rate.store;
  return rate.kernel_call + over_blocks(shape.rows, kernels::dot_rows(registers), [&](int rows) {
           return over_blocks(
               shape.columns, kernels::dot_columns(registers, rows), [&](int columns) {
                 return steps * step(rows * columns, (rows + columns) * load(shape.unaligned)) +
                        shape.runs * 2 * rate.run + rate.micro_tile + rows * columns * lane_sum;
               });
         });
}

double Model::winograd(int size, int points) const {
  return rates().micro_tile + points * points * rates().transform +
         size * (size + points) * rates().fma;
}

double Model::copy(const kernels::StridedCopy& copy) const {
  if (copy.blocks() == 0) return 0;
  const Rates& rate = rates();
  const auto vectors = [&](Index count) {
    Index width = table().lanes;
    while (width > 4 && width > count) width /= 2;
    return real(ceil_div(count, width));
  };
  const kernels::CopyAxis& along = copy.block().along;
  const kernels::CopyAxis& across = copy.block().across;
  const kernels::CopyAxis& target = along.to == 1 ? along : across;
  const kernels::CopyAxis& source = along.to == 1 ? across : along;
  const bool transposes = target.to == 1 && target.from != 1 && source.from == 1;
  const double longer = real(std::max(along.count, across.count));
  const double shorter = real(std::min(along.count, across.count));
  double plane = shorter * (rate.copy_row + longer * rate.copy_element);
  if (transposes && target.count >= 4 && source.count >= 4) {
    plane = vectors(target.count) * real(round_up(source.count, 4)) * rate.copy_transposed;
  } else if (transposes && (target.from == source.count || source.to == target.count)) {
    plane = vectors(std::max(along.count, across.count)) * shorter * rate.copy_transposed;
  } else if (along.to == 1 && along.count >= 4 && along.from >= 0 && along.from <= 2) {
    const double each = along.from == 2 ? rate.copy_transposed : rate.copy_vector;
    plane = real(across.count) * (rate.copy_row + vectors(along.count) * each);
  }
  return rate.block + copy.blocks() * (rate.kernel_call + plane * real(copy.block().rows.count));
}

double Model::memory(double floats, double working_floats) const {
  const double bytes = working_floats * kFloatBytes;
  if (bytes <= real(machine_.l2_bytes)) return 0;
  const double cached = std::min(1.0, kOwnShareOfL3 * real(machine_.l3_bytes) / bytes);
  return floats * (cached * rates().l3 + (1 - cached) * rates().memory);
}

double Model::overlapped(double compute_cycles, double memory_cycles) const {
  return std::max(compute_cycles, memory_cycles) +
         rates().exposed_memory * std::min(compute_cycles, memory_cycles);
}

double Model::with_traffic(double compute_cycles, std::initializer_list<Traffic> operands) const {
  double staged = 0;
  double in_place = 0;
  for (const Traffic& operand : operands) {
    if (operand.copy_cycles > 0) {
      staged += overlapped(operand.copy_cycles, operand.memory_cycles);
    } else {
      in_place += operand.memory_cycles;
    }
  }
  return overlapped(compute_cycles, in_place) + staged;
}

double Model::fork() const { return rates().fork * std::log2(std::max(machine_.threads, 2)); }

int Model::useful_workers(double cycles) const {
  if (cycles < 2 * fork()) return 1;
  return static_cast<int>(std::clamp<double>(cycles / worth_a_worker(), 1, machine_.threads));
}

double Model::seconds(double cycles, Index workers) const {
  const double speedup = 1 + rates().added_worker * real(workers - 1);
  return (cycles / speedup + (workers > 1 ? fork() : 0)) / (rates().gigahertz * 1e9);
}

}  // namespace cliffless::cost
