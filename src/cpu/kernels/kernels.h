#pragma once

// The SIMD kernels, as the operations see them. A kernel never allocates, threads or throws. All
// offsets and steps count floats.

#include <array>
#include <cstdint>
#include <span>

#include "cliffless/machine.h"
#include "cliffless/tensor.h"
#include "cpu/kernels/cells.h"
#include "cpu/kernels/epilogue.h"
#include "cpu/kernels/prefetcher.h"
#include "cpu/kernels/rows.h"
#include "cpu/kernels/winograd.h"

namespace cliffless::kernels {

struct BandKernels;
struct Conversion;
struct DropoutKernels;
struct GenericKernels;
struct LayerNormKernels;
struct MapRows;
struct NormKernels;
struct PoolKernels;
struct ResampleKernels;

// Where one run of a sum's terms starts in each operand.
struct Run {
  Index a = 0;
  Index b = 0;
};

// More products of the same shape, and how far apart their operands are.
struct Repeats {
  Index count = 1;
  Index a = 0;
  Index b = 0;
  Index c = 0;
  Index channel = 0;
};

// A product over a list of runs. For each row r and column j,
//   c[c_rows[r] + j] = Σ over runs, k < length of
//                      a[a_rows[r] + run.a + k * a_step] * b[run.b + k * b_step + j]
// summed in that order whatever the tile shape. Nothing beyond `columns` is read or written.
struct Contract {
  const float* a = nullptr;
  const Index* a_rows = nullptr;
  Index a_step = 0;
  const float* b = nullptr;
  Index b_step = 0;
  float* c = nullptr;
  const Index* c_rows = nullptr;
  Index rows = 0;
  Index columns = 0;
  std::span<const Run> runs;
  Index length = 0;

  int vectors = 1;    // Columns are taken in strips of this many vectors.
  Index b_strip = 0;  // From one strip of `b` to the next, if it is packed in strips.
  Repeats repeats;
  // Each tile of rows crosses all repeats and strips before the next starts. That walks `a` and `c`
  // in order; otherwise a strip of `b` stays in L1 while all rows pass.
  bool rows_first = false;

  Epilogue epilogue;                    // Column j is its channel j,
  const Index* row_channels = nullptr;  // or, if this is set, row r is row_channels[r].
  bool lanewise = false;                // `a` is indexed by + j too, instead of being broadcast.
  bool stream = false;                  // Whole aligned lines of `c` bypass the cache.
  Prefetcher* prefetcher = nullptr;
};

inline constexpr int kMaxContractRows = 8;  // Each row holds a general register.
inline constexpr int kMaxContractVectors = 8;
inline constexpr int kMaxLanewiseVectors = 4;

// A quarter of the vector registers hold operands; the rest hold sums.
constexpr int contract_rows(int registers, int vectors) {
  const int rows = registers * 3 / 4 / vectors;
  return rows < kMaxContractRows ? rows : kMaxContractRows;
}

// A last vector on its own would leave the FMA units idle. Unless `b` is packed in strips, it
// widens the strip before it.
constexpr bool joins_last_strip(Index columns, int vectors, Index lanes) {
  const Index width = vectors * lanes;
  return vectors > 1 && vectors < kMaxLanewiseVectors && columns > width &&
         (columns - 1) % width < lanes;
}

inline constexpr int kMaxChain = 5;
inline constexpr int kMaxSlideRows = 10;  // With kMaxChain taps and one input, 16 registers.

// A filter down the rows of an image, which loads each input once for a whole chain of taps:
//   out[r * out_step + j] = Σ over channels c, chains, taps t of the chain
//       weights[c * weight_channel + chain.a + t * weight_step] *
//       in[c * in_channel + chain.b + (r + t) * in_step + j]
// Rows of `in` are read in whole vectors, beyond `columns`.
struct Slide {
  const float* in = nullptr;
  Index in_step = 0;
  Index in_channel = 0;
  const float* weights = nullptr;
  Index weight_step = 0;
  Index weight_channel = 0;
  Index channels = 0;
  std::array<std::span<const Run>, kMaxChain> chains;  // Those of i + 1 taps are at i.
  float* out = nullptr;
  Index out_step = 0;
  Index rows = 0;
  Index columns = 0;
  Epilogue epilogue;  // All outputs are its first channel.
  Prefetcher* prefetcher = nullptr;
};

// Dot products of every row of `a` with every row of `b`:
//   c[c_rows[r] + c_columns[j]] = Σ over runs, k < length of
//                                 a[a_rows[r] + run.a + k] * b[b_rows[j] + run.b + k]
struct Dot {
  const float* a = nullptr;
  const Index* a_rows = nullptr;
  const float* b = nullptr;
  const Index* b_rows = nullptr;
  float* c = nullptr;
  const Index* c_rows = nullptr;
  const Index* c_columns = nullptr;
  Index rows = 0;
  Index columns = 0;
  std::span<const Run> runs;
  Index length = 0;
  Epilogue epilogue;  // Column j is its channel j.
};

inline constexpr int kMaxDotColumns = 8;
constexpr int dot_rows(int registers) { return registers > 16 ? 5 : 4; }
constexpr int dot_columns(int registers, int rows) {
  const int columns = (registers > 16 ? 25 : 12) / rows;
  return columns < kMaxDotColumns ? columns : kMaxDotColumns;
}

struct CopyAxis {
  Index count = 1;
  Index from = 0;
  Index to = 0;
};

// Copies a block of three axes; `along` is the innermost loop and `across` the outermost. It is
// vectorised where `along` is dense on one side and `along` or `across` on the other.
struct CopyBlock {
  const float* from = nullptr;
  float* to = nullptr;
  CopyAxis along;
  CopyAxis rows;
  CopyAxis across;
};

// out[j] = Σ over r < rows of in[r * step + j], in order. `out` may be the first row.
struct SumRows {
  const float* in = nullptr;
  Index step = 0;
  Index rows = 0;
  Index columns = 0;
  float* out = nullptr;
};

// The kernels of one instruction set.
struct Table {
  Index lanes = 0;
  int registers = 0;
  void (*contract)(const Contract&) = nullptr;
  void (*slide)(const Slide&) = nullptr;
  void (*dot)(const Dot&) = nullptr;
  void (*copy)(const CopyBlock&) = nullptr;
  bool (*sum_rows)(const SumRows&) = nullptr;  // False if a sum is not finite.
  float (*sum)(const float* values, Index count) = nullptr;
  void (*move_rows)(const MoveRows&) = nullptr;
  void (*map)(const MapRows&) = nullptr;
  void (*convert)(const Conversion&) = nullptr;
  std::array<WinogradKernels, 4> winograd;
  RecurrentKernels recurrent;
  const BandKernels* band = nullptr;
  const DropoutKernels* dropout = nullptr;
  const GenericKernels* generic = nullptr;
  const NormKernels* norm = nullptr;
  const LayerNormKernels* layer_norm = nullptr;
  const PoolKernels* pool = nullptr;
  const ResampleKernels* resample = nullptr;
};

// Safe to call for any instruction set; its kernels only for one that is_supported().
const Table& table(Isa isa);

}  // namespace cliffless::kernels
