#pragma once

#include "cpu/rnn/matrix.h"

namespace cliffless::rnn {

// The dropout on what enters the products of some rows. Without data there is none.
struct Dropout {
  Rows<const float> factors;
  Index gate_step = 0;  // Zero if the gates share their factors.

  bool is_present() const { return factors.data != nullptr; }
  Dropout from(Index row) const { return {factors.from(row), gate_step}; }
  Rows<const float> of(Index gate, Index row, Index column) const {
    return factors.from(row, gate * gate_step + column);
  }
};

// Some rows of some gates, and which of a matrix's columns to compute for them.
struct GateBlock {
  Index rows = 0;
  Range gates;
  Range columns;
  bool is_recurrent = false;  // Gates then sit in Schedule::recurrent_slot().
  bool from_the_end = false;
};

// The products between a layer's operands and its gates, with dropout. Each worker has its own.
class Multiplier {
 public:
  Multiplier(const Schedule& schedule, Arena& arena);

  // Gives each gate (in * dropout) · matrix. That is added to the gate, unless it is the first term
  // of its slot; that starts from the same slot of `bias`.
  void spread(const Matrix& matrix, const GateBlock& block, Rows<const float> in,
              const Dropout& dropout, Rows<float> gates, const float* bias) const;

  // out = Σ over gates of (grad · matrix) * dropout.
  void collect(const Matrix& matrix, const GateBlock& block, Rows<const float> grad,
               const Dropout& dropout, Rows<float> out, bool accumulate) const;

  // A weight's gradient: each gate's rows of it get Σ over rows of grad ⊗ (in * dropout).
  struct OuterSum {
    Rows<const float> grad;  // Evenly spaced.
    Rows<const float> in;
    Dropout dropout;
    Index outputs = 0;  // Of each gate; the block's columns are some of these.
    Range inputs;
    bool accumulate = false;
  };
  void sum_outer(const GateBlock& block, const OuterSum& sum, const Tensor& gradient) const;

 private:
  // A block of an outer sum's input, as it lies in the scratch: [strip][row][width].
  struct Strips {
    Index rows;
    Index inputs;
    Index width;
    bool fill_lanes;
  };

  Index slot_at(const GateBlock& block, Index gate) const;
  void pack(const Strips& strips, Rows<const float> in, Rows<const float> factors) const;
  void add_outer(const Strips& strips, Rows<const float> grad, Index outputs, const Tensor& corner,
                 bool accumulate) const;

  const Schedule& schedule_;
  float* scratch_;
};

}  // namespace cliffless::rnn
