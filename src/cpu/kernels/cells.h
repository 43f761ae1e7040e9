#pragma once

// The elementwise part of a recurrent step. These kernels work on whole vectors, so every run
// of `units` is followed by room up to the next multiple of kLineFloats.

#include "cliffless/rnn.h"
#include "cpu/kernels/rows.h"

namespace cliffless::kernels {

// Where things are in a row. Gates sit in slots, in the order of the weights. A GRU has a fourth:
// the recurrent term of its candidate, or, if it resets before the product, r * h.
struct CellLayout {
  Index slot = 0;        // From one gate to the next.
  Index reset_at = 0;    // A GRU's r,
  Index update_at = 0;   // and its z.
  Index cell_at = 0;     // In a state, which starts with h: an LSTM's c,
  Index product_at = 0;  // and its o * tanh(c), which is h unless it is projected.
  RnnActivation gate = RnnActivation::kSigmoid;
  RnnActivation squash = RnnActivation::kTanh;
};

struct CellStep {
  CellLayout layout;
  Rows<const float> sums;  // The gates before their activations,
  Rows<float> gates;       // and after. These may be the same rows.
  Rows<const float> previous;
  Rows<float> state;
  Index rows = 0;
  Index units = 0;
};

// `carry` comes in as the gradient of `state`. It leaves with the part of the gradient of
// `previous` that does not pass through a product; the h of an LSTM or plain cell has none.
struct CellGradStep {
  CellLayout layout;
  Rows<const float> gates;
  Rows<const float> previous;
  Rows<const float> state;
  Rows<float> carry;
  Rows<float> grad_sums;
  Index rows = 0;
  Index units = 0;
};

struct CellKernels {
  void (*forward)(const CellStep&) = nullptr;
  void (*backward)(const CellGradStep&) = nullptr;
};

struct RecurrentKernels {
  CellKernels lstm;
  CellKernels gru;
  CellKernels reset;  // A GRU that resets before the product: the half before it,
  CellKernels blend;  // and the half after.
  CellKernels tanh;
  CellKernels relu;
};

}  // namespace cliffless::kernels
