#include "base/text.h"
#include "problem/pool_axis.h"

namespace cliffless {
namespace {

// Products of two such sizes, and a tensor's bytes, stay clear of overflow.
constexpr double kMostElements = 0x1p60;
// Leaves the other half of 16 bits to the positions that a task of the gradient covers.
constexpr double kLongestShortSpan = 1 << 15;

void check_range(const char* name, std::size_t axis, Index value, Index least, Index most) {
  if (value >= least && value <= most) return;
  fail("pool: the ", name, " of spatial axis ", axis, " is ", value, ", but must be from ", least,
       " to ", most);
}

void check_axis(const PoolProblem& problem, std::size_t index) {
  const PoolAxis& given = problem.axes[index];
  check_range("input", index, given.input, 1, static_cast<Index>(kMostElements));
  if (given.adaptive_output != 0) {
    const Index most =
        std::min(pool::kLongestReach, static_cast<Index>(kMostElements) / given.input);
    check_range("adaptive output", index, given.adaptive_output, 1, most);
  } else {
    check_range("kernel", index, given.kernel, 1, pool::kLongestReach);
    check_range("stride", index, given.stride, 1, pool::kLongestReach);
    check_range("dilation", index, given.dilation, 1,
                problem.kind == PoolKind::kMax ? pool::kLongestReach : 1);
    check_range("pad", index, given.pad, 0, given.kernel / 2);
  }
  const pool::Axis axis = pool::Axis::of(given, problem.ceil_mode);
  check_range("window", index, axis.extent(), 1, pool::kLongestReach);
  if (axis.output < 1) {
    fail("pool: the window of spatial axis ", index, " spans ", axis.extent(),
         ", but the padded input only ", axis.input + 2 * axis.pad);
  }
  // Only taps that are further apart than the input is long can all miss it.
  for (Index at = 0; axis.dilation > axis.input && at < axis.output; ++at) {
    if (const pool::Window window = axis.window(at); window.begin >= window.end) {
      fail("pool: window ", at, " of spatial axis ", index, " holds nothing but padding");
    }
  }
}

// How many row-major positions lie between the first tap of a window and its last, both included.
double window_span(const PoolProblem& problem) {
  double span = 0;
  for (const PoolAxis& given : problem.axes) {
    const Index extent = pool::Axis::of(given, problem.ceil_mode).extent();
    span = span * real(given.input) + real(std::min(extent, given.input) - 1);
  }
  return span + 1;
}

Dims each(const PoolProblem& problem, Index PoolAxis::* field) {
  Dims values;
  for (const PoolAxis& axis : problem.axes) values.push_back(axis.*field);
  return values;
}

}  // namespace

void PoolProblem::validate() const {
  if (axes.empty() || axes.size() > 3) {
    fail("pool: there are ", axes.size(), " spatial axes, but must be 1 to 3");
  }
  if (batch < 0) fail("pool: the batch is ", batch, ", but must be 0 or more");
  if (channels < 1) fail("pool: there are ", channels, " channels, but must be 1 or more");
  double elements = real(std::max<Index>(batch, 1)) * real(channels);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    check_axis(*this, axis);
    elements *= real(std::max(axes[axis].input, axes[axis].adaptive_output));
  }
  if (elements > kMostElements) fail("pool: a tensor of ", elements, " elements is too large");
  if (kind == PoolKind::kMax && window_span(*this) > real(pool::kLongestReach)) {
    fail("pool: a window spans ", window_span(*this), " positions, but at most ",
         pool::kLongestReach, " are supported");
  }
}

Dims PoolProblem::input_shape() const {
  validate();
  Dims shape{batch, channels};
  for (const PoolAxis& axis : axes) shape.push_back(axis.input);
  return shape;
}

Dims PoolProblem::output_shape() const {
  validate();
  Dims shape{batch, channels};
  for (const PoolAxis& axis : axes) shape.push_back(pool::Axis::of(axis, ceil_mode).output);
  return shape;
}

double PoolProblem::flops(PoolPass pass) const {
  double flops = 1;
  for (const Index size : output_shape()) flops *= real(size);
  if (kind == PoolKind::kMax && pass == PoolPass::kGradInput) return flops;
  for (const PoolAxis& axis : axes) {
    flops *=
        real(axis.adaptive_output == 0 ? axis.kernel : ceil_div(axis.input, axis.adaptive_output));
  }
  return flops;
}

bool PoolProblem::allows_short_indices() const {
  validate();
  return window_span(*this) <= kLongestShortSpan;
}

std::string PoolProblem::to_string() const {
  std::string line = text(kind == PoolKind::kMax ? "max_pool " : "avg_pool ", batch, "×", channels);
  if (axes.empty() || axes.size() > 3) return line;
  const auto differs = [&](Index PoolAxis::* field, Index usual) {
    return std::ranges::any_of(axes, [&](const PoolAxis& axis) { return axis.*field != usual; });
  };
  const auto mention = [&](const char* name, Index PoolAxis::* field, Index usual) {
    if (differs(field, usual)) line += text(" ", name, " ", each(*this, field));
  };
  line += text("×", each(*this, &PoolAxis::input));
  mention("adaptive to", &PoolAxis::adaptive_output, 0);
  mention("kernel", &PoolAxis::kernel, 1);
  mention("stride", &PoolAxis::stride, 1);
  mention("dilation", &PoolAxis::dilation, 1);
  mention("pad", &PoolAxis::pad, 0);
  if (ceil_mode) line += " ceil";
  if (!count_include_pad) line += " pad uncounted";
  if (divisor_override != 0) line += text(" divisor ", divisor_override);
  return line;
}

}  // namespace cliffless
