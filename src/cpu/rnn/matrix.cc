#include "cpu/rnn/matrix.h"

#include <array>
#include <bit>

#include "cpu/cost/blocking.h"
#include "cpu/kernels/copy.h"

namespace cliffless::rnn {
namespace {

using namespace blocking::rnn;

// Calls visit(block) for blocks of `size`, which all start at a multiple of it from the first.
template <class Visit>
void for_blocks(Range range, Index size, bool from_the_end, const Visit& visit) {
  if (range.size() <= size) return visit(range);
  const Index count = ceil_div(range.size(), size);
  for (Index i = 0; i < count; ++i) {
    const Index begin = range.begin + (from_the_end ? count - 1 - i : i) * size;
    visit(Range{begin, std::min(range.end, begin + size)});
  }
}

}  // namespace

int strip_vectors(const kernels::Table& table, Index rows, Index columns) {
  // The narrowest strip that gives the FMA units enough independent sums.
  const int tall = table.registers > 16 ? 4 : 2;
  const int wanted = rows >= 4 ? tall : rows >= 2 ? 2 * tall : kernels::kMaxContractVectors;
  const auto needed = std::bit_ceil(static_cast<std::uint64_t>(ceil_div(columns, table.lanes)));
  return static_cast<int>(std::min<std::uint64_t>(wanted, needed));
}

Matrix::Matrix(const Schedule& schedule, const Shape& shape, Arena& arena)
    : schedule_(&schedule),
      shape_(shape),
      depth_(shape.is_backward ? shape.outputs : shape.inputs),
      columns_(shape.is_backward ? shape.inputs : shape.outputs),
      vectors_(strip_vectors(*schedule.table, shape.product_rows, columns_)),
      width_(vectors_ * schedule.table->lanes),
      packed_(arena.take<float>(shape.gates * round_up(columns_, width_) * depth_)) {}

void Matrix::bind(const ConstTensor& weight) {
  data_ = weight.data;
  gate_step_ = shape_.outputs * weight.strides[0];
  depth_step_ = weight.strides[shape_.is_backward ? 0 : 1];
  column_step_ = weight.strides[shape_.is_backward ? 1 : 0];
  form_ = column_step_ == 1  ? Form::kDenseColumns
          : depth_step_ == 1 ? Form::kDenseDepth
                             : Form::kPacked;
  if (repays_packing(form_)) form_ = Form::kPacked;
}

bool Matrix::repays_packing(Form in_place) const {
  const bool by_dots = in_place == Form::kDenseDepth;
  if (shape_.product_rows <= kThinRows && (by_dots ? depth_ : columns_) >= kLongLine) return false;
  const bool is_cached =
      shape_.gates * depth_ * columns_ * kFloatBytes <= schedule_->machine.l3_bytes / 8;
  const double loss = by_dots ? kDenseDepthLoss + kLaneSumDepth / real(depth_) : kDenseColumnsLoss;
  return real(schedule_->rows) * loss > (is_cached ? kCachedPackingRows : kStreamedPackingRows);
}

void Matrix::pack(Range columns) const {
  if (form_ != Form::kPacked || columns.empty()) return;
  const auto copy = [&](Index first, Index strips, Index width) {
    kernels::StridedCopy(kernels::FarSide::kSource,
                         {{width, column_step_, 1},
                          {depth_, depth_step_, width_},
                          {strips, width_ * column_step_, width_ * depth_},
                          {shape_.gates, gate_step_, packed_gate_step()}})
        .run(*schedule_->table, data_ + first * column_step_, packed_ + first * depth_);
  };
  const Index whole = columns.size() / width_;
  const Index rest = columns.size() % width_;
  if (whole > 0) copy(columns.begin, whole, width_);
  if (rest > 0) copy(columns.end - rest, 1, rest);
}

void Matrix::multiply(std::span<const Term> terms, Product product) const {
  if (product.rows == 0 || product.columns.empty()) return;
  std::array<Index, kProductRows> in_rows;
  std::array<Index, kProductRows> out_rows;
  for (Index row = 0; row < product.rows; ++row) {
    in_rows[row] = product.in.offset(row);
    out_rows[row] = product.out.offset(row);
  }
  // Short terms share one sum, which saves loading and storing it between them.
  const bool is_short = form_ == Form::kPacked && depth_ * std::ssize(terms) <= kPackedDepth;
  const std::size_t together = is_short ? terms.size() : 1;
  const kernels::Epilogue whole = product.epilogue;
  for (std::size_t i = 0; i < terms.size(); i += together) {
    product.epilogue = whole.for_part(static_cast<Index>(i / together),
                                      static_cast<Index>(terms.size() / together));
    if (form_ == Form::kDenseDepth) {
      multiply_by_dots(terms[i], product, {.a_rows = in_rows.data(), .c_rows = out_rows.data()});
    } else {
      multiply_strips(terms.subspan(i, together), product,
                      {.a_rows = in_rows.data(), .c_rows = out_rows.data()});
    }
  }
}

void Matrix::multiply_strips(std::span<const Term> terms, const Product& product,
                             kernels::Contract args) const {
  const bool is_packed = form_ == Form::kPacked;
  std::array<kernels::Run, 4> runs;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    runs[i] = {terms[i].in_at, terms[i].gate * (is_packed ? packed_gate_step() : gate_step_)};
  }
  args.runs = {runs.data(), terms.size()};
  args.rows_first = true;
  args.rows = product.rows;
  args.a_step = 1;
  args.b_step = is_packed ? width_ : depth_step_;
  args.b_strip = is_packed ? width_ * depth_ : 0;
  args.vectors = vectors_;
  const Index block = is_packed ? kPackedColumns : columns_;
  const Index chunk = is_packed ? kPackedDepth : kStreams;
  for_blocks(product.columns, block, product.from_the_end, [&](Range columns) {
    const Index skipped = columns.begin - product.columns.begin;
    const float* const b = is_packed ? packed_ + columns.begin * depth_ : data_ + columns.begin;
    args.c = product.out.data + skipped;
    args.columns = columns.size();
    for (Index k = 0; k < depth_; k += chunk) {
      args.a = product.in.data + k;
      args.b = b + k * args.b_step;
      args.length = std::min(chunk, depth_ - k);
      args.epilogue = product.epilogue.from(skipped).for_part(k / chunk, ceil_div(depth_, chunk));
      schedule_->table->contract(args);
    }
  });
}

void Matrix::multiply_by_dots(Term term, const Product& product, kernels::Dot args) const {
  const kernels::Table& table = *schedule_->table;
  std::array<Index, kDotColumns> weight_rows;
  std::array<Index, kDotColumns> out_columns;
  for (Index j = 0; j < kDotColumns; ++j) {
    weight_rows[j] = j * column_step_;
    out_columns[j] = j;
  }
  const kernels::Run run{term.in_at, term.gate * gate_step_};
  args.runs = {&run, 1};
  args.rows = product.rows;
  args.b_rows = weight_rows.data();
  args.c_columns = out_columns.data();
  const Index chunk = shape_.product_rows <= kThinRows ? depth_ : kDotDepth;
  for_blocks(product.columns, kDotColumns, product.from_the_end, [&](Range columns) {
    const Index skipped = columns.begin - product.columns.begin;
    args.c = product.out.data + skipped;
    args.columns = columns.size();
    for (Index k = 0; k < depth_; k += chunk) {
      args.a = product.in.data + k;
      args.b = data_ + columns.begin * column_step_ + k;
      args.length = std::min(chunk, depth_ - k);
      args.epilogue = product.epilogue.from(skipped).for_part(k / chunk, ceil_div(depth_, chunk));
      table.dot(args);
    }
  });
}

}  // namespace cliffless::rnn
