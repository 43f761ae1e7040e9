#include "cpu/pool/job.h"

#include <utility>

#include "cpu/cost/model.h"
#include "cpu/kernels/kernels.h"

namespace cliffless::pool {
namespace {

using namespace blocking::pool;

Steps steps_of(const Dims& strides) {
  if (strides.size() == 0) return {};
  Steps steps{strides[0], strides[1]};
  std::copy_backward(strides.begin() + 2, strides.end(), steps.axes.end());
  return steps;
}

}  // namespace

Job::Job(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
         const Machine& machine)
    : is_max(problem.kind == PoolKind::kMax),
      is_forward(pass == PoolPass::kForward),
      count_include_pad(problem.count_include_pad),
      divisor_override(problem.divisor_override),
      machine(machine),
      kernels(kernels::table(machine.isa).pool),
      images(problem.batch),
      planes(problem.channels),
      source(steps_of(is_forward ? strides.input : strides.output)),
      result(steps_of(is_forward ? strides.output : strides.input)),
      winners(steps_of(strides.indices)) {
  std::ranges::transform(problem.axes, axes.end() - std::ssize(problem.axes),
                         [&](const PoolAxis& axis) { return Axis::of(axis, problem.ceil_mode); });
  for (int axis = 1; axis < 3; ++axis) {
    if (axes[axis].is_whole() && axes[axis].input == 1) drop_axis(axis);
  }
  merge_whole_axes();
  merge_batch();

  double taps = real(images) * real(planes);
  for (const Axis& axis : axes) {
    taps *= std::max(real(axis.input), real(axis.output) * real(axis.kernel));
  }
  const cost::Model model(machine, kernels::table(machine.isa));
  workers = model.useful_workers(taps * model.rates().load);
  wanted_tasks = workers == 1 ? 1 : workers * kTasksPerWorker;
}

void Job::drop_axis(int axis) {
  for (; axis > 0; --axis) {
    axes[axis] = axes[axis - 1];
    for (Steps* steps : {&source, &result, &winners}) steps->axes[axis] = steps->axes[axis - 1];
  }
  axes[0] = {};
}

// A window of whole rows is one long row.
void Job::merge_whole_axes() {
  const Steps& input = is_forward ? source : result;
  while (axes[2].is_whole() && axes[1].is_whole() && axes[1].input > 1 &&
         input.axes[1] == axes[2].input * input.axes[2] &&
         axes[1].input * axes[2].input <= kLongestReach) {
    axes[2].kernel = axes[2].input *= axes[1].input;
    drop_axis(1);
  }
}

void Job::merge_batch() {
  for (Steps* steps : {&source, &result, &winners}) {
    if (planes == 1) steps->plane = steps->image;
  }
  for (const Steps* steps : {&source, &result, &winners}) {
    if (steps->image != planes * steps->plane) return;
  }
  planes *= std::exchange(images, 1);
}

Index Job::most_taps(int axis) const {
  return is_forward ? std::min(axes[axis].kernel, axes[axis].input) : axes[axis].most_reached();
}

Window Job::window(int axis, Index at) const {
  return is_forward ? axes[axis].window(at) : axes[axis].reached_from(at);
}

float Job::divisor(int axis, Index output) const {
  if (divisor_override != 0) return axis == 0 ? static_cast<float>(divisor_override) : 1;
  return static_cast<float>(axes[axis].count(output, count_include_pad));
}

bool Job::outgrows_cache() const {
  const Index elements = images * planes * result_size(0) * result_size(1) * result_size(2);
  return elements * kFloatBytes > machine.l3_bytes / 2;
}

}  // namespace cliffless::pool
