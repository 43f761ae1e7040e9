#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cliffless/conv.h"

namespace cliffless {
namespace {

// Far beyond any memory, and small enough that sums of a few such numbers, in bytes, fit 64 bits.
constexpr double kMaxExtent = 0x1p56;

const char* name_of(const ConvProblem& problem) {
  return problem.transposed ? "conv_transpose" : "conv";
}

Dims per_axis(const ConvProblem& problem, Index ConvAxis::* field, Dims dims = {}) {
  for (const ConvAxis& axis : problem.axes) dims.push_back(axis.*field);
  return dims;
}

Index span_of(const ConvAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

Index output_of(const ConvAxis& axis, bool transposed) {
  const Index padding = axis.pad_begin + axis.pad_end;
  if (transposed) {
    return (axis.input - 1) * axis.stride + span_of(axis) - padding + axis.output_padding;
  }
  return floor_div(axis.input + padding - span_of(axis), axis.stride) + 1;
}

Dims output_dims(const ConvProblem& problem, Dims dims) {
  for (const ConvAxis& axis : problem.axes) dims.push_back(output_of(axis, problem.transposed));
  return dims;
}

Dims weight_dims(const ConvProblem& problem) {
  const Index rows = problem.transposed ? problem.in_channels : problem.out_channels;
  const Index columns = problem.transposed ? problem.out_channels : problem.in_channels;
  return per_axis(problem, &ConvAxis::kernel, {rows, columns / problem.groups});
}

void check_channels(const ConvProblem& problem) {
  const char* const name = name_of(problem);
  if (problem.batch < 0) fail(name, ": batch is ", problem.batch, ", but must be at least 0");
  if (problem.groups < 1) fail(name, ": groups is ", problem.groups, ", but must be at least 1");
  for (const auto& [channels, side] : {std::pair{problem.in_channels, " input channels"},
                                       std::pair{problem.out_channels, " output channels"}}) {
    if (channels < 1) fail(name, ": there are ", channels, side, ", but must be at least 1");
    if (channels % problem.groups != 0) {
      fail(name, ": ", channels, side, " do not divide into ", problem.groups, " groups");
    }
  }
}

void check_axis_fields(const ConvProblem& problem) {
  struct Field {
    const char* name;
    Index ConvAxis::* member;
    Index least;
  };
  for (const Field& field :
       {Field{"input size", &ConvAxis::input, 1}, Field{"kernel", &ConvAxis::kernel, 1},
        Field{"stride", &ConvAxis::stride, 1}, Field{"dilation", &ConvAxis::dilation, 1},
        Field{"padding at the beginning", &ConvAxis::pad_begin, 0},
        Field{"padding at the end", &ConvAxis::pad_end, 0},
        Field{"output padding", &ConvAxis::output_padding, 0}}) {
    for (const ConvAxis& axis : problem.axes) {
      if (axis.*field.member >= field.least) continue;
      fail(name_of(problem), ": ", field.name, " is ", per_axis(problem, field.member),
           ", but must be at least ", field.least, " on each axis");
    }
  }
}

void check_axis(const ConvProblem& problem, const ConvAxis& axis) {
  const char* const name = name_of(problem);
  const double reach = real(axis.input) * (problem.transposed ? real(axis.stride) : 1) +
                       real(axis.kernel) * real(axis.dilation) + real(axis.stride) +
                       real(axis.pad_begin) + real(axis.pad_end) + real(axis.output_padding);
  if (reach > kMaxExtent) {
    fail(name, ": sizes overflow on an axis with input ", axis.input, ", kernel ", axis.kernel,
         ", stride ", axis.stride, ", dilation ", axis.dilation, " and padding ", axis.pad_begin,
         "+", axis.pad_end);
  }
  if (!problem.transposed && axis.output_padding != 0) {
    fail(name, ": output padding is ", per_axis(problem, &ConvAxis::output_padding),
         ", but only a transposed convolution has any");
  }
  if (axis.output_padding >= std::max(axis.stride, axis.dilation)) {
    fail(name, ": output padding ", axis.output_padding, " must be smaller than the stride (",
         axis.stride, ") or the dilation (", axis.dilation, ")");
  }
  if (output_of(axis, problem.transposed) >= 1) return;
  if (problem.transposed) {
    fail(name, ": padding ", axis.pad_begin, "+", axis.pad_end, " crops all ",
         output_of(axis, true) + axis.pad_begin + axis.pad_end, " outputs of an axis");
  }
  fail(name, ": kernel ", axis.kernel, " with dilation ", axis.dilation, " spans ", span_of(axis),
       ", more than the input's ", axis.input, " with padding ", axis.pad_begin, "+", axis.pad_end);
}

void check_size(const ConvProblem& problem, const char* tensor, const Dims& shape) {
  double elements = 1;
  for (const Index size : shape) elements *= real(std::max<Index>(size, 1));
  if (elements > kMaxExtent) {
    fail(name_of(problem), ": sizes overflow, the ", tensor, " would be ", shape);
  }
}

// Strides that make the axes dense in the given order, innermost first.
Dims dense_strides(const Dims& shape, bool channels_last) {
  Dims strides = shape;
  Index stride = 1;
  const auto place = [&](std::size_t axis) {
    strides[axis] = stride;
    stride *= std::max<Index>(shape[axis], 1);
  };
  if (channels_last) place(1);
  for (std::size_t axis = shape.size() - 1; axis >= 2; --axis) place(axis);
  if (!channels_last) place(1);
  place(0);
  return strides;
}

ConvStrides dense_strides(const ConvProblem& problem, bool channels_last) {
  return {dense_strides(problem.input_shape(), channels_last),
          dense_strides(problem.weight_shape(), channels_last),
          dense_strides(problem.output_shape(), channels_last)};
}

}  // namespace

ConvAxis ConvAxis::padded(ConvPadding padding, bool transposed) const {
  const double extent = real(kernel) * real(dilation) + real(stride) + real(output_padding);
  if (std::min({input, kernel, stride, dilation}) < 1 || output_padding < 0 ||
      extent > kMaxExtent) {
    return *this;
  }
  const Index span = span_of(*this);
  ConvAxis axis = *this;
  Index total = 0;
  if (padding != ConvPadding::kValid && transposed) {
    total = std::max<Index>(span - stride, 0);
    axis.output_padding += std::max<Index>(stride - span, 0);
  } else if (padding == ConvPadding::kSame) {
    total = std::max<Index>(span - 1 - (input - 1) % stride, 0);
  } else if (padding == ConvPadding::kCausal) {
    total = span - 1;
  }
  axis.pad_begin = total / 2;
  if (padding == ConvPadding::kCausal) axis.pad_begin = transposed ? 0 : total;
  axis.pad_end = total - axis.pad_begin;
  return axis;
}

void ConvProblem::validate() const {
  if (axes.empty() || axes.size() > 3) {
    fail(name_of(*this), ": there are ", axes.size(), " spatial axes, but must be 1 to 3");
  }
  check_channels(*this);
  check_axis_fields(*this);
  for (const ConvAxis& axis : axes) check_axis(*this, axis);
  check_size(*this, "input", per_axis(*this, &ConvAxis::input, {batch, in_channels}));
  check_size(*this, "weight", weight_dims(*this));
  check_size(*this, "output", output_dims(*this, {batch, out_channels}));
}

Dims ConvProblem::input_shape() const {
  validate();
  return per_axis(*this, &ConvAxis::input, {batch, in_channels});
}

Dims ConvProblem::weight_shape() const {
  validate();
  return weight_dims(*this);
}

Dims ConvProblem::output_shape() const {
  validate();
  return output_dims(*this, {batch, out_channels});
}

double ConvProblem::flops() const {
  validate();
  double flops = 2 * real(batch) * real(in_channels) * real(out_channels / groups);
  for (const ConvAxis& axis : axes) {
    const Index output = output_of(axis, transposed);
    const Range positions{0, transposed ? axis.input : output};
    double products = 0;
    for (Index tap = 0; tap < axis.kernel; ++tap) {
      const Index origin = tap * axis.dilation - axis.pad_begin;
      const Range reached = inside(origin, axis.stride, transposed ? output : axis.input);
      products += real(positions.within(reached).size());
    }
    flops *= products;
  }
  return flops;
}

double ConvProblem::nominal_flops() const {
  return nominal_conv_flops(input_shape(), weight_shape(), output_shape(), transposed);
}

double nominal_conv_flops(const Dims& input, const Dims& weight, const Dims& output,
                          bool transposed) {
  const Dims& positions = transposed ? input : output;  // Each meets every weight once.
  double flops = 2;
  for (std::size_t axis = 0; axis < positions.size(); ++axis) {
    if (axis != 1) flops *= real(positions[axis]);
  }
  for (const Index size : weight) flops *= real(size);
  return flops;
}

std::string ConvProblem::to_string() const {
  if (axes.size() > 3) return text(name_of(*this), " with ", axes.size(), " spatial axes");
  std::string line =
      text(name_of(*this), " ", per_axis(*this, &ConvAxis::input, {batch, in_channels}), " → ",
           out_channels, " kernel ", per_axis(*this, &ConvAxis::kernel));
  const auto append = [&](const char* label, Index ConvAxis::* field, Index usual) {
    const auto differs = [&](const ConvAxis& axis) { return axis.*field != usual; };
    if (std::any_of(axes.begin(), axes.end(), differs)) line += text(label, per_axis(*this, field));
  };
  append(" stride ", &ConvAxis::stride, 1);
  append(" dilation ", &ConvAxis::dilation, 1);
  const Dims begin = per_axis(*this, &ConvAxis::pad_begin);
  const Dims end = per_axis(*this, &ConvAxis::pad_end);
  if (begin == end) {
    append(" pad ", &ConvAxis::pad_begin, 0);
  } else {
    line += text(" pad ", begin, " and ", end);
  }
  append(" output padding ", &ConvAxis::output_padding, 0);
  if (groups != 1) line += text(" groups ", groups);
  return line;
}

ConvStrides ConvStrides::channels_first(const ConvProblem& problem) {
  return dense_strides(problem, false);
}

ConvStrides ConvStrides::channels_last(const ConvProblem& problem) {
  return dense_strides(problem, true);
}

std::string_view to_string(ConvPass pass) {
  switch (pass) {
    case ConvPass::kForward:
      return "forward";
    case ConvPass::kGradInput:
      return "grad_input";
    case ConvPass::kGradWeight:
      return "grad_weight";
    case ConvPass::kGradBias:
      break;
  }
  return "grad_bias";
}

}  // namespace cliffless
