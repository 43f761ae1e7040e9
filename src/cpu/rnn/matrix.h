#pragma once

#include <cstdint>

#include "cpu/rnn/schedule.h"
#include "cpu/runtime/arena.h"

namespace cliffless::rnn {

using blocking::rnn::kProductRows;
using kernels::Rows;

// The width of a packed strip, for products of `rows` rows. It is a power of two.
int strip_vectors(const kernels::Table& table, Index rows, Index columns);

// out[r][j] = Σ over k of in[r][k] * matrix[k][j], for j in `columns`. These start at a
// multiple of the matrix's grain, and `out` and the epilogue start with the first of them.
struct Product {
  Rows<const float> in;
  Rows<float> out;
  Index rows = 0;
  Range columns;
  kernels::Epilogue epilogue;
  // Takes the last columns first. After a product the other way round, those are still in cache.
  bool from_the_end = false;
};

// A weight as the right side of products: one depth × columns matrix for each gate. It is packed if
// that repays itself, and otherwise read where it is.
class Matrix {
 public:
  struct Shape {
    Index gates = 0;
    Index outputs = 0;  // The weight is gates * outputs × inputs.
    Index inputs = 0;
    bool is_backward = false;  // Products then take outputs to inputs.
    Index product_rows = 0;    // How many rows there are to multiply at one time.
  };

  Matrix() = default;
  Matrix(const Schedule& schedule, const Shape& shape, Arena& arena);

  Index gates() const { return shape_.gates; }
  Index depth() const { return depth_; }
  Index columns() const { return columns_; }
  Index grain() const { return std::max(width_, kLineFloats); }

  void bind(const ConstTensor& weight);
  void pack(Range columns) const;

  // A product is the sum of up to four terms: a gate's matrix, and where its operand starts in a
  // row.
  struct Term {
    Index gate = 0;
    Index in_at = 0;
  };
  void multiply(std::span<const Term> terms, Product product) const;

 private:
  enum class Form : std::uint8_t { kPacked, kDenseDepth, kDenseColumns };

  bool repays_packing(Form in_place) const;
  Index packed_gate_step() const { return ((columns_ + width_ - 1) & -width_) * depth_; }
  void multiply_strips(std::span<const Term> terms, const Product& product,
                       kernels::Contract args) const;
  void multiply_by_dots(Term term, const Product& product, kernels::Dot args) const;

  const Schedule* schedule_ = nullptr;
  Shape shape_;
  Index depth_ = 0;
  Index columns_ = 0;
  int vectors_ = 1;
  Index width_ = 1;
  float* packed_ = nullptr;

  Form form_ = Form::kPacked;
  const float* data_ = nullptr;
  Index gate_step_ = 0;
  Index depth_step_ = 0;
  Index column_step_ = 0;
};

}  // namespace cliffless::rnn
