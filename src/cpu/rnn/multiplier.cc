#include "cpu/rnn/multiplier.h"

#include <array>

#include "cpu/cost/blocking.h"

namespace cliffless::rnn {
namespace {

using namespace blocking::rnn;

Index widest_operand(const RnnProblem& problem) {
  return std::max(problem.input_size,
                  problem.layers > 1 ? problem.output_size() : problem.state_size());
}

// Calls visit(rows) for even blocks of at most `most` rows.
template <class Visit>
void for_row_blocks(Index rows, Index most, const Visit& visit) {
  const Index size = rows <= most ? rows : even_piece(rows, most);
  for (Index row = 0; row < rows; row += size) visit(Range{row, std::min(rows, row + size)});
}

Index gate_at(const GateBlock& block, Index turn) {
  return block.from_the_end ? block.gates.end - 1 - turn : block.gates.begin + turn;
}

}  // namespace

Multiplier::Multiplier(const Schedule& schedule, Arena& arena)
    : schedule_(schedule),
      scratch_(arena.take<float>(std::max(
          std::min(kProductRows, schedule.rows) * odd_lines(widest_operand(schedule.problem)),
          std::min(kOuterRows, schedule.rows) * kOuterInputs))) {}

Index Multiplier::slot_at(const GateBlock& block, Index gate) const {
  return (block.is_recurrent ? schedule_.recurrent_slot(gate) : gate) * schedule_.layout.slot;
}

void Multiplier::spread(const Matrix& matrix, const GateBlock& block, Rows<const float> in,
                        const Dropout& dropout, Rows<float> gates, const float* bias) const {
  if (block.columns.empty()) return;
  const Rows<float> dropped{scratch_, odd_lines(matrix.depth())};
  for_row_blocks(block.rows, kProductRows, [&](Range rows) {
    for (Index turn = 0; turn < block.gates.size(); ++turn) {
      const Index gate = gate_at(block, turn);
      if (dropout.is_present() && (turn == 0 || dropout.gate_step != 0)) {
        schedule_.table->move_rows({in.from(rows.begin), dropout.of(gate, rows.begin, 0), dropped,
                                    rows.size(), matrix.depth()});
      }
      const Index at = slot_at(block, gate) + block.columns.begin;
      const bool is_first = !block.is_recurrent || schedule_.recurrent_slot(gate) != gate;
      const Matrix::Term term{gate};
      matrix.multiply({&term, 1},
                      {.in = dropout.is_present() ? dropped : in.from(rows.begin),
                       .out = gates.from(rows.begin, at),
                       .rows = rows.size(),
                       .columns = block.columns,
                       .epilogue = {.accumulate = !is_first,
                                    .bias = is_first && bias != nullptr ? bias + at : nullptr},
                       .from_the_end = block.from_the_end});
    }
  });
}

void Multiplier::collect(const Matrix& matrix, const GateBlock& block, Rows<const float> grad,
                         const Dropout& dropout, Rows<float> out, bool accumulate) const {
  if (block.columns.empty()) return;
  const Rows<float> undropped{scratch_, odd_lines(block.columns.size())};
  std::array<Matrix::Term, 4> terms;
  for (Index turn = 0; turn < block.gates.size(); ++turn) {
    terms[turn] = {gate_at(block, turn), slot_at(block, gate_at(block, turn))};
  }
  const Index together = dropout.gate_step != 0 ? 1 : block.gates.size();
  for_row_blocks(block.rows, kProductRows, [&](Range rows) {
    const Rows<float> target = out.from(rows.begin, block.columns.begin);
    for (Index turn = 0; turn < block.gates.size(); turn += together) {
      matrix.multiply(std::span(terms).subspan(turn, together),
                      {.in = grad.from(rows.begin),
                       .out = dropout.is_present() ? undropped : target,
                       .rows = rows.size(),
                       .columns = block.columns,
                       .epilogue = {.accumulate = accumulate && !dropout.is_present()},
                       .from_the_end = block.from_the_end});
      if (!dropout.is_present()) continue;
      schedule_.table->move_rows(
          {undropped, dropout.of(terms[turn].gate, rows.begin, block.columns.begin), target,
           rows.size(), block.columns.size(), accumulate || turn > 0});
    }
  });
}

void Multiplier::sum_outer(const GateBlock& block, const OuterSum& sum,
                           const Tensor& gradient) const {
  if (block.columns.empty()) return;
  // The lanes run along the gradient's dense axis, and the other side is broadcast.
  const bool lanes_hold_inputs =
      gradient.shape[1] == 1 ? gradient.strides[0] != 1 : gradient.strides[1] == 1;
  const Index lanes = schedule_.table->lanes;
  const Index width = lanes * strip_vectors(*schedule_.table, kProductRows, kOuterInputs);
  for_row_blocks(block.rows, kOuterRows, [&](Range rows) {
    for (Index input = sum.inputs.begin; input < sum.inputs.end; input += kOuterInputs) {
      const Strips strips{rows.size(), std::min(kOuterInputs, sum.inputs.end - input), width,
                          lanes_hold_inputs};
      for (Index gate = block.gates.begin; gate < block.gates.end; ++gate) {
        if (gate == block.gates.begin || sum.dropout.gate_step != 0) {
          pack(strips, sum.in.from(rows.begin, input), sum.dropout.of(gate, rows.begin, input));
        }
        Tensor corner = gradient;
        corner.data += (gate * sum.outputs + block.columns.begin) * gradient.strides[0] +
                       input * gradient.strides[1];
        add_outer(strips, sum.grad.from(rows.begin, slot_at(block, gate) + block.columns.begin),
                  block.columns.size(), corner, sum.accumulate || rows.begin > 0);
      }
    }
  });
}

void Multiplier::pack(const Strips& strips, Rows<const float> in, Rows<const float> factors) const {
  for (Index input = 0; input < strips.inputs; input += strips.width) {
    schedule_.table->move_rows({in.from(0, input),
                                factors.from(0, input),
                                {scratch_ + input * strips.rows, strips.width},
                                strips.rows,
                                std::min(strips.width, strips.inputs - input)});
  }
}

void Multiplier::add_outer(const Strips& strips, Rows<const float> grad, Index outputs,
                           const Tensor& corner, bool accumulate) const {
  std::array<Index, std::max(kOuterOutputs, kOuterInputs)> a_rows;
  std::array<Index, std::max(kOuterOutputs, kOuterInputs)> c_rows;
  if (strips.fill_lanes) {
    for (Index i = 0; i < std::min(outputs, kOuterOutputs); ++i) {
      a_rows[i] = i;
      c_rows[i] = i * corner.strides[0];
    }
  } else {
    for (Index i = 0; i < strips.inputs; ++i) {
      a_rows[i] = (i & -strips.width) * strips.rows + (i & (strips.width - 1));
      c_rows[i] = i * corner.strides[1];
    }
  }
  const kernels::Run run;
  for (Index output = 0; output < outputs; output += kOuterOutputs) {
    kernels::Contract args{.a = grad.data + output,
                           .a_rows = a_rows.data(),
                           .a_step = grad.pitch,
                           .b = scratch_,
                           .b_step = strips.width,
                           .c = corner.data + output * corner.strides[0],
                           .c_rows = c_rows.data(),
                           .rows = std::min(kOuterOutputs, outputs - output),
                           .columns = strips.inputs,
                           .runs = {&run, 1},
                           .length = strips.rows,
                           .vectors = static_cast<int>(strips.width / schedule_.table->lanes),
                           .b_strip = strips.width * strips.rows,
                           .rows_first = true,
                           .epilogue = {.accumulate = accumulate}};
    if (!strips.fill_lanes) {
      std::swap(args.a, args.b);
      std::swap(args.a_step, args.b_step);
      std::swap(args.rows, args.columns);
      args.b_strip = 0;
    }
    schedule_.table->contract(args);
  }
}

}  // namespace cliffless::rnn
