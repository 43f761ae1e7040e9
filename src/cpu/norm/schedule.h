#pragma once

#include <array>
#include <string>

#include "cliffless/norm.h"
#include "cpu/norm/operand.h"

namespace cliffless::norm {

// How a pass is cut up. A *set* is what one mean runs over. A *unit* is some whole sets of one
// sample: it is summed, and then written while it is still in cache. Its positions are cut into
// *splits*, whose sums are added in order, and its channels into *bands*. The machine's threads
// decide `workers` and `shares_units` alone, and neither changes a result.
struct Schedule {
  // The values of a set that are averaged for a first guess at its mean.
  static constexpr int kProbes = 4;
  // The most that is staged at a time. It stays in L2, and a transposition uses whole cache lines.
  static constexpr Index kStageChannels = 256;
  static constexpr Index kStageFloats = 16384;

  Schedule(const NormProblem& problem, NormPass pass, const NormStrides& strides,
           const Machine& machine, const kernels::Table& table, NumberType number_type);

  bool is_staged() const { return in.is_staged || grad.is_staged || out.is_staged; }
  Index columns(Index channel_count) const { return channel_count * spread * fold; }
  Index jobs() const { return sample_parts * channel_blocks; }
  Index tasks() const { return shares_units ? splits * bands : jobs(); }
  std::string describe() const;

  const kernels::Table* table;
  NumberType type;
  NormKind kind;
  double epsilon;
  Index samples;
  Index channels;
  Index set_channels;
  Index positions = 1;
  double set_size;
  std::array<Index, kProbes> probes{};  // Offsets from a set's first value.

  Operand in;
  Operand grad;  // In the forward pass, a copy of `in`.
  Operand out;

  // The lanes hold channels rather than positions. A line is then `fold` positions in a row, and
  // each channel has `spread` columns in a row; in the latter case the positions are the batch.
  bool by_column = false;
  Index fold = 1;
  Index spread = 1;
  bool streams = false;

  // A job is the units of one block of channels in one part of the samples.
  Index unit_channels = 0;
  Index channel_blocks = 0;
  Index sample_parts = 0;
  Index split_positions = 0;
  Index splits = 0;
  Index band_channels = 0;
  Index bands = 0;

  int workers = 1;
  bool shares_units = false;  // Workers share each unit in turn, rather than take a job each.

 private:
  void choose_lanes(const NormProblem& problem, const std::array<Dims, 3>& strides);
  void choose_units(const Machine& machine);
  void choose_workers(const Machine& machine, NormPass pass);
};

}  // namespace cliffless::norm
