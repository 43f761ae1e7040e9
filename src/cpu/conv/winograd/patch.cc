#include "cpu/conv/winograd/patch.h"

#include <bit>

namespace cliffless::conv {

WinogradPatch::WinogradPatch(const kernels::Table& table, Index most_outputs, Arena& arena)
    : table_(table),
      sum_list_(arena.take<Sum>(most_outputs)),
      offsets_(arena.take<Index>(most_outputs)),
      a_rows_(arena.take<Index>(most_outputs)),
      c_rows_(arena.take<Index>(most_outputs)) {}

void WinogradPatch::start(const kernels::WinogradTransform& input,
                          const kernels::WinogradTransform& output) {
  input_ = input;
  output_ = output;
  sums_ = outputs_ = 0;
}

void WinogradPatch::add(Index input_tile, const kernels::WinogradTile& output,
                        const kernels::FaintOutputs& faint) {
  for (kernels::PixelSet left = faint.all; left != 0; left &= left - 1) {
    const int pixel = std::countr_zero(left);
    const int row = pixel / kernels::kPixelRowBits;
    const int column = pixel % kernels::kPixelRowBits;
    const Index offset = output.offset + row * output_.row_step + column * output_.column_step;
    offsets_[outputs_++] = offset;
    if ((faint.zero >> pixel & 1) == 0) sum_list_[sums_++] = {input_tile, offset, row, column};
  }
}

void WinogradPatch::finish() const {
  kernels::Epilogue epilogue = output_.epilogue;
  epilogue.accumulate = true;
  rewrite(epilogue);
}

void WinogradPatch::rewrite(const kernels::Epilogue& epilogue) const {
  if (outputs_ == 0) return;
  // A product of no terms, so `a` and `b` are never read.
  table_.contract({.a = output_.to,
                   .a_rows = offsets_,
                   .b = output_.to,
                   .c = output_.to,
                   .c_rows = offsets_,
                   .rows = outputs_,
                   .columns = output_.channels,
                   .vectors = kernels::kMaxLanewiseVectors,
                   .epilogue = epilogue});
}

// Each tap is a product over the outputs at which it misses the padding.
void WinogradPatch::sum(const Weights& slice) const {
  const kernels::Run run;
  kernels::Contract args{.a = input_.from + slice.channels.begin,
                         .a_rows = a_rows_,
                         .a_step = 1,
                         .b_step = slice.layout[kIn],
                         .c = output_.to + slice.columns.begin,
                         .c_rows = c_rows_,
                         .columns = slice.columns.size(),
                         .runs = {&run, 1},
                         .length = slice.channels.size(),
                         .vectors = static_cast<int>(ceil_div(slice.columns.size(), table_.lanes)),
                         .epilogue = {.accumulate = true}};
  for (int y = 0; y < slice.taps; ++y) {
    for (int x = 0; x < slice.taps; ++x) {
      args.rows = 0;
      for (const Sum& sum : std::span(sum_list_, static_cast<std::size_t>(sums_))) {
        const kernels::WinogradTile& tile = input_.tiles[sum.input_tile + slice.first_tile];
        const int row = sum.row + y;
        const int column = sum.column + x;
        if ((tile.rows >> row & tile.columns >> column & 1) == 0) continue;
        a_rows_[args.rows] = tile.offset + row * input_.row_step + column * input_.column_step;
        c_rows_[args.rows++] = sum.offset;
      }
      args.b = slice.weights + y * slice.layout[kHeight] + x * slice.layout[kWidth];
      if (args.rows > 0) table_.contract(args);
    }
  }
}

}  // namespace cliffless::conv
