// Few pixels and many channels-first weights, as in streaming audio. Rearranging the weights would
// cost more than the product, so the small input is unfolded to match them instead. What is left is
// a pointwise job on the weights where they are.

#include "base/text.h"
#include "cpu/conv/schedule.h"

namespace cliffless::conv {
namespace {

using namespace blocking::unfolded;

Job pointwise_job(Job job) {
  Correlation& problem = job.problem;
  problem.in_channels *= problem.taps();
  problem.weight.step[kIn] = problem.in.step[kIn] = 1;
  problem.in.step[kGroup] = problem.in_channels;
  Index step = odd_lines(problem.groups * problem.in_channels);
  for (int dim = kWidth; dim >= kBatch; --dim) {
    const Index pixels = problem.axes[dim].out;
    problem.axes[dim] = {.in = pixels, .out = pixels};
    problem.weight.step[dim] = 0;
    problem.in.step[dim] = std::exchange(step, step * pixels);
  }
  return job;
}

class Unfolded final : public Schedule {
 public:
  // ---- Tiles

  Unfolded(const Job& job, const Layout& unfolded, std::unique_ptr<Schedule> product)
      : Schedule(job), layout_(unfolded), product_(std::move(product)) {}

  bool fits() const override { return product_->fits(); }
  void lay_out() override { product_->lay_out(); }
  void share(int workers) override { product_->share(workers); }
  Index tasks() const override { return product_->tasks(); }
  std::string describe() const override { return text(product_->describe(), ", once unfolded"); }
  double waste(const Extents& /*size*/) const override { return 1; }

  // ---- Cost

  double estimate() const override { return unfolding_cycles() + product_->estimate(); }

  double unfolding_cycles() const {
    return real(floats()) * 2 * rates().copy_element + real(problem().taps()) * rates().block;
  }

  TaskGraph task_graph(int workers) const override {
    TaskGraph graph = product_->task_graph(workers);
    workers = job_.workers_for(workers, unfolding_cycles());
    graph.insert(graph.begin(), Fork::even(workers, workers, unfolding_cycles()));
    return graph;
  }

  // ---- Run

  Index floats() const { return problem().batch * layout_[kBatch]; }
  Index shared_bytes() const override {
    return floats() * kFloatBytes + kLineBytes + product_->shared_bytes();
  }
  Index worker_bytes() const override { return product_->worker_bytes(); }

  bool run(const Operands& operands, const Team& team, Arena arena) const override {
    float* const unfolded = arena.take<float>(floats());
    if (problem().is_padded()) std::fill_n(unfolded, floats(), 0.0F);
    const Team copiers = job_.team_for(team, unfolding_cycles());
    copiers.for_each(copiers.workers(), [&](Index part) {
      const Range channels = even_part(part, copiers.workers(), problem().in_channels, kLineFloats);
      for (Index tap = 0; tap < problem().taps(); ++tap)
        unfold(operands.in, channels, tap, unfolded);
    });
    Operands inner = operands;
    inner.in = unfolded;
    return product_->run(inner, team, arena);
  }

  void unfold(const float* in, Range channels, Index tap, float* unfolded) const {
    const Layout& from = problem().in;
    Index source = channels.begin * from[kIn];
    Index target = channels.begin * problem().taps() + tap;
    std::array<kernels::CopyAxis, kPixelDims> pixels;
    for (int dim = kWidth; dim >= kBatch; tap /= problem().axes[dim--].taps) {
      const Axis& axis = problem().axes[dim];
      const Index origin = axis.origin(tap % axis.taps);
      const Range outputs = Range{0, axis.out}.within(inside(origin, axis.stride, axis.in));
      if (outputs.empty()) return;
      source += (origin + outputs.begin * axis.stride) * from[dim];
      target += outputs.begin * layout_[dim];
      pixels[dim] = {outputs.size(), axis.stride * from[dim], layout_[dim]};
    }
    kernels::StridedCopy(kernels::FarSide::kSource,
                         {{channels.size(), from[kIn], problem().taps()},
                          {problem().groups, from[kGroup], layout_[kGroup]},
                          pixels[kWidth],
                          pixels[kHeight],
                          pixels[kDepth],
                          pixels[kBatch]})
        .run(table(), in + source, unfolded + target);
  }

 private:
  Layout layout_;
  std::unique_ptr<Schedule> product_;  // It packs no weights.
};

}  // namespace

// ---- Where it applies

void add_unfolded(const Job& job, void (*add_product)(const Job&, Schedules&),
                  Schedules& schedules) {
  const Correlation& problem = job.problem;
  Index step = 1;
  for (int dim = kWidth; dim >= kDepth; step *= problem.axes[dim--].taps) {
    const Axis& axis = problem.axes[dim];
    if (axis.up > 1 || (axis.taps > 1 && problem.weight[dim] != step)) return;
  }
  const Index pixels = pixels_of(problem.extents());
  const double floats =
      real(pixels) * real(problem.weights() / problem.out_channels + 2 * kLineFloats);
  if (problem.weight[kIn] != step || (step == 1 && problem.in[kIn] == 1) || pixels > kMostPixels ||
      floats > kMostFloats || problem.out_channels < kFewestChannels) {
    return;
  }
  const Job pointwise = pointwise_job(job);
  Schedules products;
  add_product(pointwise, products);
  for (std::unique_ptr<Schedule>& product : products) {
    schedules.push_back(std::make_unique<Unfolded>(job, pointwise.problem.in, std::move(product)));
  }
}

}  // namespace cliffless::conv
