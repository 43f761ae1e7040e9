#include "cpu/kernels/simd/activation.h"
#include "cpu/kernels/simd/target.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

// One vector of units of one row. Each activation is a long chain of dependent operations, so a
// cell is a few short stages, each run over all rows, in which the chains of neighbours overlap.
struct Units {
  const float* sums;
  float* gates;
  const float* previous;
  float* state;
};

struct GradUnits {
  const float* gates;
  const float* previous;
  const float* state;
  float* carry;
  float* grad;
};

template <void (*kStage)(const CellLayout&, const Units&)>
HWY_INLINE void run_stage(const CellStep& args) {
  const CellLayout at = args.layout;
  const Index units = args.units;
  for (Index row = 0; row < args.rows; ++row) {
    const Units first{args.sums[row], args.gates[row], args.previous[row], args.state[row]};
    for (Index j = 0; j < units; j += kLanes) {
      kStage(at, {first.sums + j, first.gates + j, first.previous + j, first.state + j});
    }
  }
}

template <void (*... kStages)(const CellLayout&, const Units&)>
void forward(const CellStep& args) {
  (run_stage<kStages>(args), ...);
}

template <void (*kStage)(const CellLayout&, const GradUnits&)>
void backward(const CellGradStep& args) {
  const CellLayout at = args.layout;
  const Index units = args.units;
  for (Index row = 0; row < args.rows; ++row) {
    const GradUnits first{args.gates[row], args.previous[row], args.state[row], args.carry[row],
                          args.grad_sums[row]};
    for (Index j = 0; j < units; j += kLanes) {
      kStage(at, {first.gates + j, first.previous + j, first.state + j, first.carry + j,
                  first.grad + j});
    }
  }
}

HWY_INLINE Vec activate(RnnActivation function, Vec x) {
  if (function == RnnActivation::kSigmoid) return sigmoid(x);
  if (function == RnnActivation::kTanh) return tanh(x);
  if (function == RnnActivation::kLinear) return x;
  if (function == RnnActivation::kRelu) return at_least(x, zero());
  return at_most(at_least(mul_add(x, splat(1.0f / 6), splat(0.5f)), zero()), splat(1));
}

// From the function's value.
HWY_INLINE Vec slope(RnnActivation function, Vec y) {
  if (function == RnnActivation::kSigmoid) return sigmoid_slope(y);
  if (function == RnnActivation::kTanh) return tanh_slope(y);
  if (function == RnnActivation::kLinear) return splat(1);
  if (function == RnnActivation::kRelu) return zero_where_zero(y, splat(1));
  return zero_where_zero(sigmoid_slope(y), splat(1.0f / 6));
}

HWY_INLINE void lstm_gates(const CellLayout& at, const Units& x) {
  const Vec input = activate(at.gate, load(x.sums));
  const Vec forget = activate(at.gate, load(x.sums + at.slot));
  const Vec candidate = activate(at.squash, load(x.sums + 2 * at.slot));
  store(input, x.gates);
  store(forget, x.gates + at.slot);
  store(candidate, x.gates + 2 * at.slot);
  store(mul_add(forget, load(x.previous + at.cell_at), mul(input, candidate)),
        x.state + at.cell_at);
}

HWY_INLINE void lstm_output(const CellLayout& at, const Units& x) {
  const Vec output = activate(at.gate, load(x.sums + 3 * at.slot));
  const Vec squashed = activate(at.squash, load(x.state + at.cell_at));
  store(output, x.gates + 3 * at.slot);
  store(mul(output, squashed), x.state + at.product_at);
}

HWY_INLINE void lstm_grad(const CellLayout& at, const GradUnits& x) {
  const Vec squashed = activate(at.squash, load(x.state + at.cell_at));
  const Vec grad_product = load(x.carry + at.product_at);
  const Vec output = load(x.gates + 3 * at.slot);
  const Vec grad_cell =
      mul_add(mul(grad_product, output), slope(at.squash, squashed), load(x.carry + at.cell_at));
  const Vec input = load(x.gates);
  const Vec forget = load(x.gates + at.slot);
  const Vec candidate = load(x.gates + 2 * at.slot);
  store(mul(grad_cell, mul(candidate, slope(at.gate, input))), x.grad);
  store(mul(grad_cell, mul(load(x.previous + at.cell_at), slope(at.gate, forget))),
        x.grad + at.slot);
  store(mul(grad_cell, mul(input, slope(at.squash, candidate))), x.grad + 2 * at.slot);
  store(mul(grad_product, mul(squashed, slope(at.gate, output))), x.grad + 3 * at.slot);
  store(mul(grad_cell, forget), x.carry + at.cell_at);
}

HWY_INLINE void gru_gates(const CellLayout& at, const Units& x) {
  const Vec first = activate(at.gate, load(x.sums));
  const Vec second = activate(at.gate, load(x.sums + at.slot));
  store(first, x.gates);
  store(second, x.gates + at.slot);
}

HWY_INLINE void blend_with(Vec sum, const CellLayout& at, const Units& x) {
  const Vec candidate = activate(at.squash, sum);
  const Vec update = load(x.gates + at.update_at);
  store(candidate, x.gates + 2 * at.slot);
  store(mul_add(update, load(x.previous), mul(sub(splat(1), update), candidate)), x.state);
}

HWY_INLINE void gru_output(const CellLayout& at, const Units& x) {
  const Vec recurrent = load(x.sums + 3 * at.slot);
  store(recurrent, x.gates + 3 * at.slot);
  blend_with(mul_add(load(x.gates + at.reset_at), recurrent, load(x.sums + 2 * at.slot)), at, x);
}

HWY_INLINE void reset(const CellLayout& at, const Units& x) {
  store(mul(load(x.gates + at.reset_at), load(x.previous)), x.gates + 3 * at.slot);
}

HWY_INLINE void blend(const CellLayout& at, const Units& x) {
  blend_with(load(x.sums + 2 * at.slot), at, x);
}

HWY_INLINE void blend_grad(const CellLayout& at, const GradUnits& x) {
  const Vec grad = load(x.carry);
  const Vec update = load(x.gates + at.update_at);
  const Vec candidate = load(x.gates + 2 * at.slot);
  const Vec grad_candidate = mul(grad, sub(splat(1), update));
  store(mul(grad, mul(slope(at.gate, update), sub(load(x.previous), candidate))),
        x.grad + at.update_at);
  store(mul(grad_candidate, slope(at.squash, candidate)), x.grad + 2 * at.slot);
  store(mul(grad, update), x.carry);
}

HWY_INLINE void gru_grad(const CellLayout& at, const GradUnits& x) {
  blend_grad(at, x);
  const Vec grad_sum = load(x.grad + 2 * at.slot);
  const Vec reset = load(x.gates + at.reset_at);
  store(mul(grad_sum, mul(load(x.gates + 3 * at.slot), slope(at.gate, reset))),
        x.grad + at.reset_at);
  store(mul(grad_sum, reset), x.grad + 3 * at.slot);
}

// The fourth slot of `grad` holds the gradient of r * h.
HWY_INLINE void reset_grad(const CellLayout& at, const GradUnits& x) {
  const Vec grad = load(x.grad + 3 * at.slot);
  const Vec reset = load(x.gates + at.reset_at);
  store(mul(grad, mul(load(x.previous), slope(at.gate, reset))), x.grad + at.reset_at);
  store(mul_add(grad, reset, load(x.carry)), x.carry);
}

// No gate damps this state, so its rounding errors can grow from step to step.
HWY_INLINE void tanh_cell(const CellLayout& /*at*/, const Units& x) {
  store(fine_tanh(load(x.sums)), x.state);
}

HWY_INLINE void tanh_grad(const CellLayout& /*at*/, const GradUnits& x) {
  store(mul(load(x.carry), tanh_slope(load(x.state))), x.grad);
}

HWY_INLINE void relu_cell(const CellLayout& /*at*/, const Units& x) {
  store(at_least(load(x.sums), zero()), x.state);
}

HWY_INLINE void relu_grad(const CellLayout& /*at*/, const GradUnits& x) {
  store(zero_where_zero(load(x.state), load(x.carry)), x.grad);
}

}  // namespace

const RecurrentKernels kRecurrent{.lstm = {forward<lstm_gates, lstm_output>, backward<lstm_grad>},
                                  .gru = {forward<gru_gates, gru_output>, backward<gru_grad>},
                                  .reset = {forward<gru_gates, reset>, backward<reset_grad>},
                                  .blend = {forward<blend>, backward<blend_grad>},
                                  .tanh = {forward<tanh_cell>, backward<tanh_grad>},
                                  .relu = {forward<relu_cell>, backward<relu_grad>}};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
