#include "cpu/kernels/generic.h"

#include <hwy/highway.h>

#include "cpu/kernels/simd/target.h"
#include "cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cliffless::kernels::CLIFFLESS_TARGET {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
constexpr hn::ScalableTag<T> kTag;
template <class T>
using Lanes = hn::Vec<hn::ScalableTag<T>>;
template <class T>
constexpr Index kWidth = hn::MaxLanes(kTag<T>);

// ---- Products

template <class T, int kRows, int kVectors>
HWY_INLINE void product_tile(const Product<T>& args, Index row, Index column) {
  Lanes<T> sums[kRows][kVectors];
  CLIFFLESS_UNROLL for (auto& each : sums) {
    CLIFFLESS_UNROLL for (auto& sum : each) sum = hn::Zero(kTag<T>);
  }
  const T* const a = args.a + row * args.a_step;
  for (Index k = 0; k < args.terms; ++k) {
    const T* const left = a + args.a_terms[k];
    const T* const right = args.b + column + args.b_terms[k];
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
      const Lanes<T> factor = hn::Set(kTag<T>, left[r * args.a_step]);
      CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(factor, hn::LoadU(kTag<T>, right + v * kWidth<T>), sums[r][v]);
      }
    }
  }
  CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
    CLIFFLESS_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* const to = args.c + (row + r) * args.c_step + column + v * kWidth<T>;
      hn::StoreU(args.accumulate ? hn::Add(sums[r][v], hn::LoadU(kTag<T>, to)) : sums[r][v],
                 kTag<T>, to);
    }
  }
}

// Returns the first column that is left.
template <class T, int kRows, int kVectors>
Index product_strips(const Product<T> args, Range rows, Index column) {
  for (; column + (kVectors - 1) * kWidth<T> < args.columns; column += kVectors * kWidth<T>) {
    for (Index row = rows.begin; row < rows.end; row += kRows) {
      product_tile<T, kRows, kVectors>(args, row, column);
    }
  }
  return column;
}

template <class T, int kRows, int... kVectors>
void product_rows(const Product<T>& args, Range rows) {
  Index column = 0;
  if (!rows.empty()) ((column = product_strips<T, kRows, kVectors>(args, rows, column)), ...);
}

template <class T>
void product(const Product<T>& args) {
  const Index fours = args.rows / 4 * 4;
  const Index twos = args.rows / 2 * 2;
  product_rows<T, 4, 3, 2, 1>(args, {0, fours});
  product_rows<T, 2, 4, 1>(args, {fours, twos});
  product_rows<T, 1, 8, 2, 1>(args, {twos, args.rows});
}

template <int kRows, int kColumns>
void dots_tile(const Dots& args, Index row, Index column) {
  constexpr auto kDoubles = kTag<double>;
  Lanes<double> sums[kRows][kColumns];
  const double* b[kColumns];
  CLIFFLESS_UNROLL for (int k = 0; k < kColumns; ++k) {
    b[k] = args.b + args.b_rows[column + k];
    CLIFFLESS_UNROLL for (auto& each : sums) each[k] = hn::Zero(kDoubles);
  }
  const double* const a = args.a + row * args.a_step;
  const Index whole = args.length / kWidth<double> * kWidth<double>;
  const auto in_rest = hn::FirstN(kDoubles, static_cast<std::size_t>(args.length - whole));
  const auto add = [&](Index at, const auto& read) HWY_ATTR {
    CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
      const Lanes<double> left = read(a + r * args.a_step + at);
      CLIFFLESS_UNROLL for (int k = 0; k < kColumns; ++k) {
        sums[r][k] = hn::MulAdd(left, read(b[k] + at), sums[r][k]);
      }
    }
  };
  const auto read = [&](const double* from) HWY_ATTR { return hn::LoadU(kDoubles, from); };
  const auto read_rest = [&](const double* from)
                             HWY_ATTR { return hn::IfThenElseZero(in_rest, read(from)); };
  for (const Index run : std::span(args.runs, static_cast<std::size_t>(args.run_count))) {
    for (Index at = run; at < run + whole; at += kWidth<double>) add(at, read);
    if (whole < args.length) add(run + whole, read_rest);
  }
  CLIFFLESS_UNROLL for (int r = 0; r < kRows; ++r) {
    CLIFFLESS_UNROLL for (int k = 0; k < kColumns; ++k) {
      args.c[(row + r) * args.c_step + column + k] +=
          hn::GetLane(hn::SumOfLanes(kDoubles, sums[r][k]));
    }
  }
}

template <int kRows, int kColumns>
void dots_rows(const Dots& args, Range rows) {
  for (Index row = rows.begin; row < rows.end; row += kRows) {
    Index column = 0;
    for (; column + kColumns <= args.columns; column += kColumns)
      dots_tile<kRows, kColumns>(args, row, column);
    for (; column < args.columns; ++column) dots_tile<kRows, 1>(args, row, column);
  }
}

void dots(const Dots& args) {
  const Index fours = args.rows / 4 * 4;
  dots_rows<4, 3>(args, {0, fours});
  dots_rows<1, 8>(args, {fours, args.rows});
}

// ---- Recurrent cells

// e^x - 1 for x ≤ 0, to the last few bits.
template <class T>
HWY_INLINE Lanes<T> less_one(Lanes<T> x, Lanes<T>& power) {
  constexpr bool kIsDouble = sizeof(T) == 8;
  const auto set = [](double value) HWY_ATTR { return hn::Set(kTag<T>, static_cast<T>(value)); };
  const Lanes<T> least = set(kIsDouble ? -708 : -87);
  x = hn::IfThenElse(hn::Lt(x, least), least, x);
  const Lanes<T> rounder = set(kIsDouble ? 0x1.8p52 + 1023 : 0x1.8p23 + 127);
  const Lanes<T> rounded = hn::MulAdd(x, set(1.4426950408889634), rounder);
  const Lanes<T> whole = hn::Sub(rounded, rounder);
  const Lanes<T> rest = hn::NegMulAdd(whole, set(1.4286068203094173e-06),
                                      hn::NegMulAdd(whole, set(0.693145751953125), x));
  Lanes<T> series = set(1);
  CLIFFLESS_UNROLL for (int n = kIsDouble ? 13 : 7; n > 1; --n) {
    series = hn::MulAdd(hn::Mul(rest, set(1.0 / n)), series, set(1));
  }
  const hn::RebindToUnsigned<hn::ScalableTag<T>> bits;
  const Lanes<T> scale =
      hn::BitCast(kTag<T>, hn::ShiftLeft<kIsDouble ? 52 : 23>(hn::BitCast(bits, rounded)));
  power = hn::MulAdd(scale, hn::Mul(series, rest), scale);
  return hn::MulAdd(scale, hn::Mul(series, rest), hn::Sub(scale, set(1)));
}

// A vector of numbers, with their tangents if they are dual. Unused tangents compile to nothing.
template <class T, bool kIsDual>
struct Number {
  Lanes<T> value;
  Lanes<T> tangent;

  static HWY_INLINE Lanes<T> ones() { return hn::Set(kTag<T>, 1); }

  static HWY_INLINE Number load(const T* from, Index apart) {
    return {hn::LoadU(kTag<T>, from),
            kIsDual ? hn::LoadU(kTag<T>, from + apart) : hn::Zero(kTag<T>)};
  }
  HWY_INLINE void store(T* to, Index apart) const {
    hn::StoreU(value, kTag<T>, to);
    if (kIsDual) hn::StoreU(tangent, kTag<T>, to + apart);
  }

  HWY_INLINE Number operator+(Number b) const {
    return {hn::Add(value, b.value), hn::Add(tangent, b.tangent)};
  }
  HWY_INLINE Number operator-(Number b) const {
    return {hn::Sub(value, b.value), hn::Sub(tangent, b.tangent)};
  }
  HWY_INLINE Number operator*(Number b) const {
    return {hn::Mul(value, b.value), hn::MulAdd(value, b.tangent, hn::Mul(tangent, b.value))};
  }
  HWY_INLINE Number complement() const { return {hn::Sub(ones(), value), hn::Neg(tangent)}; }

  // The slopes of the activations, from their values.
  HWY_INLINE Number sigmoid_slope() const { return *this * complement(); }
  HWY_INLINE Number tanh_slope() const { return (*this * *this).complement(); }
  HWY_INLINE Number where_positive(Number test) const {
    const auto is_off = hn::Le(test.value, hn::Zero(kTag<T>));
    return {hn::IfThenZeroElse(is_off, value), hn::IfThenZeroElse(is_off, tangent)};
  }

  HWY_INLINE Number sigmoid() const {
    Lanes<T> power = ones();
    less_one<T>(hn::Neg(hn::Abs(value)), power);
    const Lanes<T> top = hn::IfThenElse(hn::Lt(value, hn::Zero(kTag<T>)), power, ones());
    const Number y{hn::Div(top, hn::Add(power, ones())), tangent};
    return {y.value, hn::Mul(y.sigmoid_slope().value, tangent)};
  }
  HWY_INLINE Number tanh() const {
    Lanes<T> power = ones();
    const Lanes<T> top = less_one<T>(hn::Neg(hn::Abs(hn::Add(value, value))), power);
    const Number y{hn::CopySign(hn::Div(top, hn::Add(power, ones())), value), tangent};
    return {y.value, hn::Mul(y.tanh_slope().value, tangent)};
  }
};

// One vector of units. Its parts are gates, or the halves of an LSTM's state.
template <class T, bool kIsDual>
struct Units {
  using N = Number<T, kIsDual>;

  HWY_INLINE N get(const T* row, int part = 0) const {
    return N::load(row + part * args.units + at, args.tangent);
  }
  HWY_INLINE N put(N number, T* row, int part = 0) const {
    number.store(row + part * args.units + at, args.tangent);
    return number;
  }
  HWY_INLINE N total(int gate) const { return get(args.drives, gate) + get(args.sums, gate); }
  HWY_INLINE void put_both(N grad, int gate) const {
    put(put(grad, args.drives, gate), args.sums, gate);
  }

  HWY_INLINE void forward() const {
    if (args.cell == GenericCell::kLstm) {
      const N input = put(total(0).sigmoid(), args.drives, 0);
      const N forget = put(total(1).sigmoid(), args.drives, 1);
      const N candidate = put(total(2).tanh(), args.drives, 2);
      const N output = put(total(3).sigmoid(), args.drives, 3);
      const N cell = put(forget * get(args.previous, 1) + input * candidate, args.state, 1);
      put(output * put(cell.tanh(), args.sums), args.state);
    } else if (args.cell == GenericCell::kGru) {
      const N reset = put(total(0).sigmoid(), args.drives, 0);
      const N update = put(total(1).sigmoid(), args.drives, 1);
      const N candidate =
          put((get(args.drives, 2) + reset * get(args.sums, 2)).tanh(), args.drives, 2);
      put(candidate + update * (get(args.previous) - candidate), args.state);
    } else {
      put(args.cell == GenericCell::kTanh ? total(0).tanh() : total(0).where_positive(total(0)),
          args.state);
    }
  }

  HWY_INLINE void backward() const {
    const N grad = get(args.carry);
    const N none{hn::Zero(kTag<T>), hn::Zero(kTag<T>)};
    put(none, args.carry);
    if (args.cell == GenericCell::kLstm) {
      const N input = get(args.drives, 0);
      const N forget = get(args.drives, 1);
      const N candidate = get(args.drives, 2);
      const N output = get(args.drives, 3);
      const N squashed = get(args.sums);
      const N of_cell = get(args.carry, 1) + grad * output * squashed.tanh_slope();
      put_both(of_cell * candidate * input.sigmoid_slope(), 0);
      put_both(of_cell * get(args.previous, 1) * forget.sigmoid_slope(), 1);
      put_both(of_cell * input * candidate.tanh_slope(), 2);
      put_both(grad * squashed * output.sigmoid_slope(), 3);
      put(of_cell * forget, args.carry, 1);
    } else if (args.cell == GenericCell::kGru) {
      const N reset = get(args.drives, 0);
      const N update = get(args.drives, 1);
      const N candidate = get(args.drives, 2);
      const N of_sum = put(grad * update.complement() * candidate.tanh_slope(), args.drives, 2);
      put_both(of_sum * get(args.sums, 2) * reset.sigmoid_slope(), 0);
      put_both(grad * (get(args.previous) - candidate) * update.sigmoid_slope(), 1);
      put(of_sum * reset, args.sums, 2);
      put(grad * update, args.carry);
    } else {
      const N state = get(args.state);
      put_both(
          args.cell == GenericCell::kTanh ? grad * state.tanh_slope() : grad.where_positive(state),
          0);
    }
  }

  const GenericStep<T>& args;
  Index at;
};

template <class T, bool kIsBackward, bool kIsDual>
void step_units(const GenericStep<T> args) {
  for (Index at = 0; at < args.units; at += kWidth<T>) {
    const Units<T, kIsDual> units{args, at};
    kIsBackward ? units.backward() : units.forward();
  }
}

template <class T, bool kIsBackward>
void step(const GenericStep<T>& args) {
  args.tangent != 0 ? step_units<T, kIsBackward, true>(args)
                    : step_units<T, kIsBackward, false>(args);
}

}  // namespace

const GenericKernels kGeneric{{&product<float>, &step<float, false>, &step<float, true>},
                              {&product<double>, &step<double, false>, &step<double, true>},
                              &dots,
                              kWidth<double>};

}  // namespace cliffless::kernels::CLIFFLESS_TARGET
HWY_AFTER_NAMESPACE();
