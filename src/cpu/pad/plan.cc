// Each axis of a padded tensor has up to three segments, each an evenly stepped run of the input.
// A task copies, or adds up, the boxes that they make within one tile of the result.

#include "cpu/pad/plan.h"

#include <optional>

#include "base/text.h"
#include "cpu/kernels/box_copy.h"

namespace cliffless {
namespace {

using grid::kAxes;

// Output `output + i` is input `input + i * step`, for i < count.
struct Segment {
  Index output = 0;
  Index input = 0;
  Index step = 1;
  Index count = 0;

  Segment part(Range of) const {
    of = of.within({0, count});
    return {output + of.begin, input + of.begin * step, step, of.size()};
  }
  Segment with_outputs(Range outputs) const {
    return part({outputs.begin - output, outputs.end - output});
  }
  Segment with_inputs(Range inputs) const {
    if (step == 0) return part({0, inputs.begin <= input && input < inputs.end ? count : 0});
    return step > 0 ? part({inputs.begin - input, inputs.end - input})
                    : part({input - inputs.end + 1, input - inputs.begin + 1});
  }
};

using Segments = std::array<Segment, 3>;  // The input itself comes first.

Segments segments_of(PadMode mode, Index size, Index before, Index after) {
  const auto with_ends = [&](Index first, Index last, Index step) {
    return Segments{
        {{before, 0, 1, size}, {0, first, step, before}, {before + size, last, step, after}}};
  };
  if (mode == PadMode::kReflect) return with_ends(before, size - 2, -1);
  if (mode == PadMode::kCircular) return with_ends(size - before, 0, 1);
  return with_ends(0, std::max<Index>(size - 1, 0), 0);
}

class Pad final : public TaskOperation<Pad> {
 public:
  Pad(const PadProblem& problem, bool is_backward, const Dims& source, const Dims& result,
      const cost::Model& model)
      : table_(model.table()),
        is_backward_(is_backward),
        constant_(problem.mode == PadMode::kConstant ? std::optional(problem.value) : std::nullopt),
        tiles_(grid::widened(is_backward ? problem.shape : problem.output_shape(), 1)) {
    const grid::Order order = grid::memory_order(tiles_.total, grid::widened(result, 0));
    const auto arranged = [&](const Dims& dims, Index filler) {
      return grid::reordered(grid::widened(dims, filler), order);
    };
    source_ = arranged(source, 0);
    result_ = arranged(result, 0);
    for (int axis = 0; axis < kAxes; ++axis) {
      segments_[axis] =
          segments_of(problem.mode, arranged(problem.shape, 1)[axis],
                      arranged(problem.before, 0)[axis], arranged(problem.after, 0)[axis]);
    }
    tiles_ = grid::Tiles(grid::reordered(tiles_.total, order));
    tiles_.limit(blocking::pad::kTileFloats);
    workers_ = model.useful_workers(2 * model.sweep(real(grid::volume(tiles_.total))));
  }

  std::string describe() const override { return text("copies, ", counted(tasks(), "task")); }
  Index tasks() const { return tiles_.count(); }

  struct Scratch {
    Scratch(const Pad& /*self*/, Arena& /*arena*/) {}
  };

  void compute(Tensors tensors, Index task, Scratch& /*scratch*/) const {
    visit(tiles_.at(task), 0, {.from = tensors[0], .to = tensors[1]});
  }

 private:
  struct Move {
    const float* from;
    float* to;
    grid::Sizes size{};
    grid::Sizes from_steps{};
    grid::Sizes to_steps{};
    bool is_border = false;
  };

  // Chooses a segment on each axis from `axis` on.
  void visit(const grid::Box& tile, int axis, const Move& so_far) const {
    if (axis == kAxes) return carry_out(so_far);
    for (const Segment& whole : segments_[axis]) {
      const Segment part =
          is_backward_ ? whole.with_inputs(tile[axis]) : whole.with_outputs(tile[axis]);
      if (part.count == 0) continue;
      Move move = so_far;
      move.size[axis] = part.count;
      move.from += (is_backward_ ? part.output : part.input) * source_[axis];
      move.to += (is_backward_ ? part.input : part.output) * result_[axis];
      move.from_steps[axis] = (is_backward_ ? 1 : part.step) * source_[axis];
      move.to_steps[axis] = (is_backward_ ? part.step : 1) * result_[axis];
      move.is_border |= &whole != segments_[axis].data();
      visit(tile, axis + 1, move);
    }
  }

  void carry_out(Move move) const {
    if (move.is_border && constant_) {
      move.from = &*constant_;
      move.from_steps = {};
    }
    if (!move.is_border || !is_backward_) {
      return kernels::box_copy(kernels::FarSide::kSource, move.size, move.from_steps, move.to_steps)
          .run(table_, move.from, move.to);
    }
    // The longest axis makes the inner loop.
    const auto along = std::ranges::max_element(move.size) - move.size.begin();
    const Index count = std::exchange(move.size[along], 1);
    const Index from_step = move.from_steps[along];
    const Index to_step = move.to_steps[along];
    grid::for_each_offset(move.size, move.from_steps, move.to_steps, [&](Index from, Index to) {
      if (from_step == 1 && to_step == 1) {
        for (Index i = 0; i < count; ++i) move.to[to + i] += move.from[from + i];
      } else {
        for (Index i = 0; i < count; ++i)
          move.to[to + i * to_step] += move.from[from + i * from_step];
      }
    });
  }

  const kernels::Table& table_;
  bool is_backward_;
  std::optional<float> constant_;
  grid::Tiles tiles_;  // Of the result. All axes are in the order of its memory.
  grid::Sizes source_{};
  grid::Sizes result_{};
  std::array<Segments, kAxes> segments_;
};

}  // namespace

std::unique_ptr<Operation> plan_pad(const PadProblem& problem, bool is_backward, const Dims& source,
                                    const Dims& result, const cost::Model& model) {
  problem.validate();
  return std::make_unique<Pad>(problem, is_backward, source, result, model);
}

}  // namespace cliffless
