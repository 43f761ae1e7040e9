#pragma once

// What the kernels cost one core, in cycles, with their operands in cache.

#include "cpu/kernels/kernels.h"

namespace cliffless::kernels {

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

double contract_cycles(const Table& table, const ProductShape& shape, int vectors);

// The strip width, of at most `most` vectors, at which the product is cheapest.
int best_vectors(const Table& table, const ProductShape& shape, int most);

// `runs` counts chains, and `depth` their taps.
double slide_cycles(const Table& table, const ProductShape& shape);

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

double band_cycles(const BandShape& shape);

// `depth` counts floats.
double dot_cycles(const Table& table, const ProductShape& shape);

// Transforming one vector of channels of one tile between size × size and points × points.
double winograd_cycles(int size, int points);

// Bringing `floats` in from wherever a working set of `working_floats` lives.
double memory_cycles(const Machine& machine, double floats, double working_floats);

// Arithmetic that fetches its own operands hides most of the shorter of the two.
double overlapped(double compute_cycles, double memory_cycles);

// The time that operands take to arrive, either through a copy or as the arithmetic reads them.
class Traffic {
 public:
  // `copy_cycles` is zero for an operand that is used in place.
  void add(double memory_cycles, double copy_cycles) {
    if (copy_cycles > 0) {
      staged_ += overlapped(copy_cycles, memory_cycles);
    } else {
      in_place_ += memory_cycles;
    }
  }

  double with(double compute_cycles) const {
    return overlapped(compute_cycles, in_place_) + staged_;
  }

 private:
  double staged_ = 0;
  double in_place_ = 0;
};

}  // namespace cliffless::kernels
