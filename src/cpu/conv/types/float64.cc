// Every pass in float64, with pixels in the lanes. A tile's rows are flattened into one run at the
// pitch of the staged input, and lanes that fall on its halo are computed and never copied out.

#include "base/grid.h"
#include "base/text.h"
#include "cpu/conv/staging/tile_copy.h"
#include "cpu/conv/types/float64_stage.h"
#include "cpu/conv/types/plans.h"
#include "cpu/kernels/generic.h"

namespace cliffless::conv {
namespace {

using namespace blocking::float64;

constexpr Index kSlack = kLineFloats;  // Kernels touch whole vectors.
constexpr Index kRunColumns = 1;       // What starting a run costs.

enum Which : std::uint8_t { kInput, kWeight, kBias, kOutput };

double* doubles(float* tensor) { return reinterpret_cast<double*>(tensor); }

// Tiles of grid positions whose staged input, and sums, stay in L2.
Tiling cut(const Job& job) {
  const Correlation& problem = job.problem;
  Extents grid = problem.extents();
  for (int dim = 0; dim < kPixelDims; ++dim) grid[dim] = problem.axes[dim].grid();
  Tiling tiling(grid);
  tiling.size[kGroup] = 1;
  tiling.size[kOut] = even_piece(grid[kOut], kMostOutputs, 4);
  tiling.size[kIn] = even_piece(grid[kIn], kChunkTerms / problem.taps());
  const auto plane = [&](const Extents& size) {
    double count = 1;
    for (int dim = 0; dim < kPixelDims; ++dim) {
      const Axis& axis = problem.axes[dim];
      const double shared = real(size[dim] * std::min(axis.stride, axis.taps) + axis.halo());
      count *= axis.up > 1 ? shared : std::min(shared, real(size[dim] * axis.taps));
    }
    return count;
  };
  tiling.shrink(
      kPixelSet,
      [&](const Extents& size) {
        const double sums = real(size[kOut] * problem.phases()) * real(pixels_of(size));
        const double numbers = plane(size) * real(size[kIn]) + sums;
        return pixels_of(size) <= kFewestPixels || 2 * numbers <= kTileShare * job.l2_floats();
      },
      [&](const Extents& size) {
        return plane(size) / real(pixels_of(size)) + 4 / real(size[kWidth]);
      });
  return tiling;
}

// Calls visit(offset in a tile's buffer, offset by `steps`) for each row of a box of that size.
template <class Visit>
void for_each_row(const Float64Stage& stage, const Extents& size, const Extents& steps,
                  const Visit& visit) {
  grid::for_each_offset({1, 1, size[kBatch], size[kDepth], size[kHeight]},
                        {0, 0, stage.step(kBatch), stage.step(kDepth), stage.step(kHeight)},
                        {0, 0, steps[kBatch], steps[kDepth], steps[kHeight]}, visit);
}

// The terms of a sum over a chunk of channels, for some taps of each axis.
struct Terms {
  Terms(const Correlation& problem, const Float64Stage& stage, Index channels,
        const std::array<Phase, kPixelDims>& taps)
      : weights{0}, inputs{0} {
    const auto repeat = [&](Index count, const auto& weight, const auto& input) {
      const std::vector<Index> inner_weights = std::exchange(weights, {});
      const std::vector<Index> inner_inputs = std::exchange(inputs, {});
      for (Index i = 0; i < count; ++i) {
        for (const Index offset : inner_weights) weights.push_back(offset + weight(i));
        for (const Index offset : inner_inputs) inputs.push_back(offset + input(i));
      }
    };
    for (int dim = kWidth; dim >= kDepth; --dim) {
      const auto tap = [&](Index i) {
        return taps[dim].first_tap + i * problem.axes[dim].tap_step();
      };
      repeat(
          taps[dim].taps, [&](Index i) { return tap(i) * problem.weight[dim]; },
          [&](Index i) { return stage.tap_offset(dim, tap(i)); });
    }
    per_channel = std::ssize(weights);
    repeat(
        channels, [&](Index i) { return i * problem.weight[kIn]; },
        [&](Index i) { return i * stage.step(kIn); });
  }

  std::vector<Index> weights;
  std::vector<Index> inputs;
  Index per_channel = 0;
};

class Forward64 final : public TaskOperation<Forward64> {
 public:
  Forward64(const Job& job, Which from, Which to)
      : job_(job), from_(from), to_(to), tiling_(cut(job)), stage_(job_.problem, tiling_.size) {
    const Correlation& problem = job_.problem;
    Tiling remainders({1, 1, 1, 1, 1, 1, 1});
    for (int dim = kDepth; dim < kPixelDims; ++dim) {
      remainders.total[dim] = std::min(problem.axes[dim].up, problem.axes[dim].out);
    }
    for (Index index = 0; index < problem.phases(); ++index) {
      Box remainder;
      remainders.place(index, kPixelSet, remainder);
      std::array<Phase, kPixelDims> taps;
      for (int dim = 0; dim < kPixelDims; ++dim)
        taps[dim] = problem.axes[dim].phase(remainder[dim].begin);
      phases_.emplace_back(remainder, Terms(problem, stage_, tiling_.size[kIn], taps));
    }
    pitch_ = odd_lines(2 * (stage_.span(tiling_.size) + kSlack)) / 2;
    workers_ = job.model.useful_workers(job.model.arithmetic(
        2 * problem.out_floats() * (8 + real(problem.in_channels) * problem.phase_taps())));
  }

  std::string describe() const override {
    return text("direct, pixels in lanes, float64, ", counted(tasks(), "task"));
  }
  Index tasks() const { return tiling_.count_over(kOutputSet); }

  struct Scratch {
    Scratch(const Forward64& self, Arena& arena)
        : input(arena.take<double>(self.tiling_.size[kIn] * self.stage_.step(kIn) + kSlack)),
          sums(arena.take<double>(std::ssize(self.phases_) * self.tiling_.size[kOut] *
                                  self.pitch_)) {}

    double* input;
    double* sums;
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    const Correlation& problem = job_.problem;
    Box box = box_of(tiling_.total);
    tiling_.place(task, kOutputSet, box);
    const auto sums_of = [&](std::size_t phase) {
      return scratch.sums + phase * tiling_.size[kOut] * pitch_;
    };
    const auto cut = runs_of(size_of(box));
    const Extents& runs = cut.first;
    const Index length = cut.second;
    for (Index chunk = 0; chunk < tiling_.count(kIn); ++chunk) {
      tiling_.place(chunk, 1U << kIn, box);
      stage_.load(doubles(tensors[from_]), box, scratch.input);
      const double* const weights =
          doubles(tensors[kWeight]) + problem.weight_origin + weight_offset(problem.weight, box);
      for (std::size_t phase = 0; phase < phases_.size(); ++phase) {
        const Terms& terms = phases_[phase].second;
        for_each_row(stage_, runs, {}, [&](Index at, Index) {
          job_.table().generic->kernels::GenericKernelsOf<double>::product(
              {weights, problem.weight[kOut], terms.weights.data(), scratch.input + at,
               terms.inputs.data(), sums_of(phase) + at, pitch_, box[kOut].size(), length,
               terms.per_channel * box[kIn].size(), chunk > 0});
        });
      }
    }
    for (std::size_t phase = 0; phase < phases_.size(); ++phase) {
      store(tensors, box, phases_[phase].first, sums_of(phase));
    }
  }

 private:
  // A tile is one run, or one for each plane or row where that skips enough of the halo. Returns
  // how many there are along each axis, and their length.
  std::pair<Extents, Index> runs_of(const Extents& size) const {
    const Index lanes = job_.table().generic->doubles;
    Extents runs{1, 1, 1, 1, 1, 1, 1};
    Extents inner = size;
    std::pair best{runs, stage_.span(size)};
    Index least = best.second + kRunColumns;
    for (int dim = kBatch; dim < kWidth; ++dim) {
      runs[dim] = std::exchange(inner[dim], 1);
      const Index touched = round_up(stage_.span(inner), lanes);
      const Index columns = pixels_of(runs) * (touched + kRunColumns);
      if (touched > stage_.step(dim) || touched < 3 * lanes || columns >= least) continue;
      best = {runs, stage_.span(inner)};
      least = columns;
    }
    return best;
  }

  void store(Tensors tensors, Box box, const Box& remainder, const double* sums) const {
    const Correlation& problem = job_.problem;
    Extents size = size_of(box);
    Extents steps = problem.out.step;
    for (int dim = 0; dim < kPixelDims; ++dim) {
      const Axis& axis = problem.axes[dim];
      box[dim].begin = box[dim].begin * axis.up + remainder[dim].begin;
      size[dim] = std::min(size[dim], ceil_div(axis.out - box[dim].begin, axis.up));
      steps[dim] *= axis.up;
    }
    const double* const bias = to_ == kOutput ? doubles(tensors[kBias]) : nullptr;
    double* const out = doubles(tensors[to_]) + problem.out.offset(box);
    for_each_row(stage_, size, steps, [&](Index from, Index to) {
      for (Index channel = 0; channel < size[kOut]; ++channel) {
        const double shift = bias != nullptr ? bias[problem.channel_of(box) + channel] : 0;
        const double* const row = sums + channel * pitch_ + from;
        double* const target = out + channel * steps[kOut] + to;
        for (Index i = 0; i < size[kWidth]; ++i) target[i * steps[kWidth]] = row[i] + shift;
      }
    });
  }

  Job job_;
  Which from_;
  Which to_;
  Tiling tiling_;
  Float64Stage stage_;
  std::vector<std::pair<Box, Terms>> phases_;  // With each one's remainders.
  Index pitch_ = 0;                            // From one channel's sums to the next.
};

// A task sums one split of the pixels for one tile of weights. The splits are then added in order.
// The bias's gradient is that of a pointwise weight, over an output of ones.
class Grad64 final : public TaskOperation<Grad64> {
 public:
  Grad64(const Job& job, Which in, Which grad, Which result)
      : job_(job),
        in_(in),
        grad_(grad),
        result_(result),
        tiling_(cut(job)),
        stage_(job_.problem, tiling_.size),
        terms_(job_.problem, stage_, tiling_.size[kIn],
               {{{},
                 job.problem.axes[kDepth].phase(0),
                 job.problem.axes[kHeight].phase(0),
                 job.problem.axes[kWidth].phase(0)}}),
        pitch_(odd_lines(2 * (stage_.span(tiling_.size) + kSlack)) / 2),
        tile_sums_(tiling_.size[kOut] * std::ssize(terms_.weights)) {
    const Index wanted = ceil_div(2 * kServerCores, tiling_.count_over(kWeightSet));
    splits_ = std::clamp<Index>(tiling_.count_over(kPixelSet), 1, wanted);
    workers_ = job.model.useful_workers(job.model.arithmetic(
        2 * job.problem.out_floats() * real((8 + job.problem.taps()) * job.problem.in_channels)));
  }

  std::string describe() const override {
    return text("direct, pixels in lanes, float64, ", counted(tasks(), "task"));
  }
  Index tasks() const { return tiling_.count_over(kWeightSet) * splits_; }

  std::size_t workspace_bytes() const override {
    return TaskOperation::workspace_bytes() + sums_bytes();
  }

  void run(Tensors tensors, const Resources& resources) const override {
    float* const sums = Arena(resources.workspace.data()).take<float>(0);
    const std::array all{tensors[kInput], tensors[kWeight], tensors[kBias], tensors[kOutput], sums};
    TaskOperation::run(all, {resources.workspace.subspan(sums_bytes()), resources.executor});
    if (splits_ == 1) return;
    Team(resources.executor, workers_).for_each(tasks() / splits_, [&](Index tile) {
      double* const first = doubles(sums) + tile * splits_ * tile_sums_;
      for (Index split = 1; split < splits_; ++split) {
        for (Index i = 0; i < tile_sums_; ++i) first[i] += first[split * tile_sums_ + i];
      }
      store(tile, first, doubles(tensors[result_]));
    });
  }

  struct Scratch {
    Scratch(const Grad64& self, Arena& arena)
        : input(arena.take<double>(self.tiling_.size[kIn] * self.stage_.step(kIn) + kSlack)),
          grad(arena.take<double>(self.tiling_.size[kOut] * self.pitch_)),
          sums(arena.take<double>(self.tile_sums_)),
          runs(arena.take<Index>(pixels_of(self.tiling_.size) / self.tiling_.size[kWidth])) {}

    double* input;
    double* grad;
    double* sums;
    Index* runs;
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    const Layout& layout = job_.problem.out;
    double* const sums = splits_ == 1 ? scratch.sums : doubles(tensors[4]) + task * tile_sums_;
    std::fill_n(sums, tile_sums_, 0.0);
    Box box;
    tiling_.place(task / splits_, kWeightSet, box);
    const Range tiles = even_part(task % splits_, splits_, tiling_.count_over(kPixelSet));
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      tiling_.place(tile, kPixelSet, box);
      const Extents size = size_of(box);
      stage_.load(doubles(tensors[in_]), box, scratch.input);
      const double one = 1;
      const double* const grad =
          result_ == kBias ? &one : doubles(tensors[grad_]) + layout.offset(box);
      Index runs = 0;
      for_each_row(stage_, size, layout.step, [&](Index to, Index from) {
        scratch.runs[runs++] = to;
        for (Index channel = 0; channel < size[kOut]; ++channel) {
          const double* const row = grad + channel * layout[kOut] + from;
          double* const target = scratch.grad + channel * pitch_ + to;
          for (Index i = 0; i < size[kWidth]; ++i) target[i] = row[i * layout[kWidth]];
        }
      });
      const bool is_one_run = stage_.span(size) == pixels_of(size);
      job_.table().generic->dots(
          {scratch.grad, pitch_, scratch.input, terms_.inputs.data(), sums,
           std::ssize(terms_.inputs), size[kOut], terms_.per_channel * size[kIn], scratch.runs,
           is_one_run ? 1 : runs, is_one_run ? pixels_of(size) : size[kWidth]});
    }
    if (splits_ == 1) store(task, sums, doubles(tensors[result_]));
  }

 private:
  std::size_t sums_bytes() const {
    return static_cast<std::size_t>((splits_ > 1 ? tasks() * tile_sums_ * 8 : 0) + kLineBytes);
  }

  void store(Index tile, const double* sums, double* result) const {
    const Layout& layout = job_.problem.weight;
    Box box;
    tiling_.place(tile, kWeightSet, box);
    result += weight_offset(layout, box);
    for (Index row = 0; row < box[kOut].size(); ++row, sums += terms_.weights.size()) {
      for (Index k = 0; k < terms_.per_channel * box[kIn].size(); ++k) {
        result[row * layout[kOut] + terms_.weights[k]] = sums[k];
      }
    }
  }

  Job job_;
  Which in_;
  Which grad_;
  Which result_;
  Tiling tiling_;
  Float64Stage stage_;
  Terms terms_;
  Index pitch_;
  Index tile_sums_;
  Index splits_ = 1;
};

}  // namespace

std::unique_ptr<Operation> plan_float64(const Job& job, ConvPass pass, bool transposed) {
  switch (pass) {
    case ConvPass::kForward:
      return std::make_unique<Forward64>(job, kInput, kOutput);
    case ConvPass::kGradInput:
      return std::make_unique<Forward64>(job, kOutput, kInput);
    case ConvPass::kGradWeight:
      return std::make_unique<Grad64>(job, transposed ? kOutput : kInput,
                                      transposed ? kInput : kOutput, kWeight);
    case ConvPass::kGradBias:
      break;
  }
  return std::make_unique<Grad64>(job, kOutput, kOutput, kBias);
}

}  // namespace cliffless::conv
