#pragma once

#include "cpu/conv/correlation.h"
#include "cpu/kernels/kernels.h"
#include "cpu/runtime/arena.h"

namespace cliffless::conv {

// Computes single outputs of a block of Winograd tiles directly, over what the transform wrote.
// Call start(), add() for each tile, clear_sums(), sum() for all the weights, and finish().
class WinogradPatch {
 public:
  // The weights of one slice of taps, for some channels on each side.
  struct Weights {
    const float* weights;
    const Layout& layout;  // Dense along the output channels.
    int taps;              // Along the height, and the width.
    Index first_tile;      // From an output's first input tile to that of this slice.
    Range channels;
    Range columns;  // Among the output channels of the transform.
  };

  WinogradPatch(const kernels::Table& table, Index most_outputs, Arena& arena);

  void start(const kernels::WinogradTransform& input, const kernels::WinogradTransform& output);
  void add(Index input_tile, const kernels::WinogradTile& output,
           const kernels::FaintOutputs& faint);
  bool has_sums() const { return sums_ > 0; }

  void clear_sums() const { rewrite({}); }
  void sum(const Weights& slice) const;
  void finish() const;

 private:
  struct Sum {
    Index input_tile;
    Index offset;
    int row;
    int column;
  };

  void rewrite(const kernels::Epilogue& epilogue) const;

  const kernels::Table& table_;
  Sum* sum_list_;
  Index* offsets_;  // Of all outputs; those with a field of zeros need no sum.
  Index* a_rows_;
  Index* c_rows_;

  kernels::WinogradTransform input_;
  kernels::WinogradTransform output_;
  Index sums_ = 0;
  Index outputs_ = 0;
};

}  // namespace cliffless::conv
