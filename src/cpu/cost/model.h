#pragma once

// Turns work into cycles of one core, by a machine's rates.

#include "cpu/cost/blocking.h"
#include "cpu/cost/rates.h"
#include "cpu/kernels/copy.h"

namespace cliffless::cost {

// The size of a product, and how its sum is laid out.
struct ProductShape {
  Index rows = 1;
  Index columns = 1;
  double depth = 1;        // Terms in each sum.
  double runs = 1;         // The runs that they come in.
  bool unaligned = false;  // Vector loads start anywhere.
  bool lanewise = false;
  bool packed = false;  // The vector operand is packed in strips.
};

// The sums of one strip of one pixel of a band.
struct BandShape {
  Index turns = 1;
  double columns = 1;  // Of the kernel, over its width and depth.
  double taps = 1;     // In each column.
  Index stride = 1;
  bool is_grad = false;
  bool is_crowded = false;  // Each input comes from L2,
  bool is_stream = true;    // but follows the one that the last strip read.
};

// How one operand reaches the arithmetic.
struct Traffic {
  double memory_cycles = 0;
  double copy_cycles = 0;  // Zero if it is used in place.

  Traffic operator+(const Traffic& other) const {
    return {memory_cycles + other.memory_cycles, copy_cycles + other.copy_cycles};
  }
};

class Model {
 public:
  // `rates` replaces those of the machine.
  Model(const Machine& machine, const kernels::Table& table, const Rates* rates = nullptr)
      : machine_(machine), table_(&table), rates_(rates != nullptr ? rates : &rates_of(machine)) {}

  const Machine& machine() const { return machine_; }
  const kernels::Table& table() const { return *table_; }
  const Rates& rates() const { return *rates_; }

  // The micro-kernels, with their operands in cache.
  double contract(const ProductShape& shape, int vectors) const;
  double slide(const ProductShape& shape) const;  // `runs` counts chains, and `depth` their taps.
  double dot(const ProductShape& shape) const;    // `depth` counts floats.
  double band(const BandShape& shape) const;
  double copy(const kernels::StridedCopy& copy) const;
  // One vector of channels of one tile, between size × size and points × points.
  double winograd(int size, int points) const;
  // The logistic function or tanh of one vector takes about twenty arithmetic instructions.
  double activation() const { return 20 * rates_->fma; }
  // Multiply-adds at the peak.
  double arithmetic(double products) const { return products / real(table_->lanes) * rates_->fma; }
  // A pass of light arithmetic over floats that lie near.
  double sweep(double floats) const {
    return floats * std::max(rates_->l3, rates_->store / real(kLineFloats));
  }

  // The strip width, of at most `most` vectors, at which the product is cheapest.
  int best_vectors(const ProductShape& shape, int most) const;

  // Bringing `floats` in from wherever a working set of `working_floats` lives.
  double memory(double floats, double working_floats) const;

  // Arithmetic that fetches its own operands hides most of the shorter of the two.
  double overlapped(double compute_cycles, double memory_cycles) const;
  // A copy hides its own operand's memory, and the arithmetic that of the others.
  double with_traffic(double compute_cycles, std::initializer_list<Traffic> operands) const;

  // Besides a fork, a worker costs about as much again in moving its share of the data between
  // cores.
  double worth_a_worker() const { return 2 * rates_->fork; }
  // A framework's fork wakes its whole team, however few are needed, and they meet again in a tree.
  double fork() const;
  // How many of the machine's threads are worth waking for work that takes one core `cycles`.
  int useful_workers(double cycles) const;
  double seconds(double cycles, Index workers = 1) const;

 private:
  double load(bool unaligned) const;
  double step(double fmas, double load_cycles) const;
  double strip(const ProductShape& shape, Index width) const;

  Machine machine_;
  const kernels::Table* table_;
  const Rates* rates_;
};

}  // namespace cliffless::cost
