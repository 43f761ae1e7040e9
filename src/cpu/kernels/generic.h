#pragma once

// Kernels that are written once for float32 and float64. They are plainer than the others, and ask
// for buffers that are padded to whole cache lines.

#include <cstdint>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// c[r * c_step + j] = Σ over k < terms of a[r * a_step + a_terms[k]] * b[b_terms[k] + j]
// Whole vectors of `b` and `c` are touched, beyond `columns`.
template <class T>
struct Product {
  const T* a = nullptr;
  Index a_step = 0;
  const Index* a_terms = nullptr;
  const T* b = nullptr;
  const Index* b_terms = nullptr;
  T* c = nullptr;
  Index c_step = 0;
  Index rows = 0;
  Index columns = 0;
  Index terms = 0;
  bool accumulate = false;
};

// c[r * c_step + k] += Σ over runs, j < length of a[r * a_step + run + j] * b[b_rows[k] + run + j]
// Whole vectors are read, and the lanes beyond `length` ignored.
struct Dots {
  const double* a = nullptr;
  Index a_step = 0;
  const double* b = nullptr;
  const Index* b_rows = nullptr;
  double* c = nullptr;
  Index c_step = 0;
  Index rows = 0;
  Index columns = 0;
  const Index* runs = nullptr;
  Index run_count = 0;
  Index length = 0;
};

enum class GenericCell : std::uint8_t { kLstm, kGru, kTanh, kRelu };

// One row of one recurrent step. If `tangent` is not 0, the numbers are dual: each has its tangent
// that many places after it, and the kernel carries those along by the chain rule.
template <class T>
struct GenericStep {
  GenericCell cell = GenericCell::kLstm;
  Index units = 0;  // Padded. The gates of a row, and an LSTM's h and c, lie this far apart.
  Index tangent = 0;
  // Forward, the input's and the state's products come in. The activated gates take the place of
  // the first. Going back, the gradients of both take their places.
  T* drives = nullptr;
  T* sums = nullptr;
  const T* previous = nullptr;
  T* state = nullptr;
  T* carry = nullptr;  // As in CellGradStep.
};

template <class T>
struct GenericKernelsOf {
  void (*product)(const Product<T>&) = nullptr;
  void (*forward)(const GenericStep<T>&) = nullptr;
  void (*backward)(const GenericStep<T>&) = nullptr;
};

struct GenericKernels : GenericKernelsOf<float>, GenericKernelsOf<double> {
  void (*dots)(const Dots&) = nullptr;
  Index doubles = 1;  // In a vector.
};

}  // namespace cliffless::kernels
