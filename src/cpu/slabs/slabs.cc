#include "cpu/slabs/slabs.h"

#include <map>

#include "base/text.h"
#include "cpu/kernels/convert.h"

namespace cliffless::slabs {
namespace {

using namespace blocking::slabs;
using kernels::Numbers;

class Slabs final : public Operation {
 public:
  Slabs(std::vector<Operand> operands, std::vector<Slab> slabs, const cost::Model& model)
      : operands_(std::move(operands)),
        slabs_(std::move(slabs)),
        model_(model),
        floats_(operands_.size()) {
    for (const Slab& slab : slabs_) {
      inner_bytes_ = std::max(inner_bytes_, slab.operation->workspace_bytes());
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        if (operands_[i].use == Use::kAsItIs) continue;
        const Index copies = operands_[i].use == Use::kSummed && slabs_.size() > 1 ? 2 : 1;
        floats_[i] = std::max(floats_[i], copies * grid::volume(grid::size_of(slab.windows[i])));
      }
    }
  }

  std::string describe() const override {
    return text(slabs_[0].operation->describe(), ", in float32 in ",
                counted(std::ssize(slabs_), "slab"));
  }

  std::size_t workspace_bytes() const override {
    Arena counter;
    for (const Index floats : floats_) counter.take<float>(floats);
    return inner_bytes_ + static_cast<std::size_t>(counter.bytes());
  }

  void run(Tensors tensors, const Resources& resources) const override {
    Arena arena(resources.workspace.data() + inner_bytes_);
    std::vector<float*> buffers;
    for (const Index floats : floats_) buffers.push_back(arena.take<float>(floats));
    std::vector<float*> given(operands_.size());
    for (const Slab& slab : slabs_) {
      const bool is_first = &slab == &slabs_.front();
      for (std::size_t i = 0; i < given.size(); ++i) {
        if (tensors[i] == nullptr) continue;
        const Operand& operand = operands_[i];
        const bool is_term = operand.use == Use::kSummed && !is_first;
        given[i] = operand.use == Use::kAsItIs ? numbers(i, slab, tensors).data
                                               : buffers[i] + (is_term ? floats_[i] / 2 : 0);
        const bool is_new = is_first || slab.windows[i] != (&slab - 1)->windows[i];
        if (is_new && (operand.use == Use::kRead || operand.use == Use::kUpdated)) {
          move(i, slab, numbers(i, slab, tensors), buffer(i, slab, buffers[i]), resources);
        }
      }
      slab.operation->run(given, {resources.workspace.first(inner_bytes_), resources.executor});
      for (std::size_t i = 0; i < given.size(); ++i) {
        const Use use = operands_[i].use;
        if (tensors[i] == nullptr || use == Use::kRead || use == Use::kAsItIs) continue;
        if (use == Use::kSummed && !is_first) {
          const KernelFloatMode mode;
          model_.table().sum_rows({buffers[i], floats_[i] / 2, 2, floats_[i] / 2, buffers[i]});
        }
        if (use != Use::kSummed || &slab == &slabs_.back()) {
          move(i, slab, buffer(i, slab, buffers[i]), numbers(i, slab, tensors), resources);
        }
      }
    }
  }

 private:
  Numbers<float> numbers(std::size_t i, const Slab& slab, Tensors tensors) const {
    const grid::Sizes steps = grid::widened(operands_[i].strides, 0);
    return {stepped(tensors[i], operands_[i].type, grid::offset(slab.windows[i], steps)),
            operands_[i].type, steps};
  }

  Numbers<float> buffer(std::size_t i, const Slab& slab, float* data) const {
    const Dims strides = buffer_strides(operands_[i], shape_of(operands_[i], slab.windows[i]));
    return {data, NumberType::kFloat32, grid::widened(strides, 0)};
  }

  void move(std::size_t i, const Slab& slab, const Numbers<float>& from, const Numbers<float>& to,
            const Resources& resources) const {
    convert_in_parallel(model_, resources.executor, grid::size_of(slab.windows[i]), from, to);
  }

  std::vector<Operand> operands_;
  std::vector<Slab> slabs_;
  cost::Model model_;
  std::vector<Index> floats_;  // Of each operand's buffer. A sum's holds its next term too.
  std::size_t inner_bytes_ = 0;
};

}  // namespace

void convert_in_parallel(const cost::Model& model, Executor* executor, const grid::Sizes& size,
                         const Numbers<float>& from, const Numbers<float>& to) {
  if (grid::volume(size) == 0) return;
  const grid::Order order = grid::memory_order(size, to.steps);
  const grid::Sizes from_steps = grid::reordered(from.steps, order);
  const grid::Sizes to_steps = grid::reordered(to.steps, order);
  grid::Tiles tiles(grid::reordered(size, order));
  tiles.limit(kTileFloats);
  const Team team(executor, model.useful_workers(2 * model.sweep(real(grid::volume(size)))));
  team.for_each(tiles.count(), [&](Index task) {
    const grid::Box box = tiles.at(task);
    kernels::convert(
        model.table(), grid::size_of(box),
        {stepped(from.data, from.type, grid::offset(box, from_steps)), from.type, from_steps},
        {stepped(to.data, to.type, grid::offset(box, to_steps)), to.type, to_steps});
  });
}

// Dense, in the order of the tensor. Axes of one element keep their place among equal strides.
Dims buffer_strides(const Operand& operand, const Dims& shape) {
  if (operand.use == Use::kAsItIs) return operand.strides;
  std::vector<std::size_t> inner_first;
  for (std::size_t axis = shape.size(); axis-- > 0;) inner_first.push_back(axis);
  std::ranges::stable_sort(inner_first, {}, [&](std::size_t axis) {
    return operand.strides[axis] == 0 ? INT64_MAX : std::abs(operand.strides[axis]);
  });
  Dims strides = shape;
  Index step = 1;
  for (const std::size_t axis : inner_first) {
    strides[axis] = std::exchange(step, step * std::max<Index>(shape[axis], 1));
  }
  return strides;
}

Dims shape_of(const Operand& operand, const grid::Box& window) {
  Dims shape;
  for (const Range& range : std::span(window).last(operand.shape.size()))
    shape.push_back(range.size());
  return shape;
}

grid::Box whole(const Operand& operand) {
  grid::Box box;
  std::ranges::transform(grid::widened(operand.shape, 1), box.begin(),
                         [](Index size) { return Range{0, size}; });
  return box;
}

std::unique_ptr<Operation> plan(std::vector<Operand> operands, std::vector<Slab> slabs,
                                const cost::Model& model) {
  return std::make_unique<Slabs>(std::move(operands), std::move(slabs), model);
}

std::unique_ptr<Operation> plan_by_planes(const std::vector<Operand>& operands,
                                          const PlanSlab& plan_slab, const cost::Model& model) {
  const Dims& shape = operands[0].shape;
  Index plane_floats = 0;
  for (const Operand& operand : operands) {
    Dims plane = operand.shape;
    plane[0] = plane[1] = 1;
    plane_floats += grid::volume(grid::widened(plane, 1));
  }
  const Index planes = kSlabFloats / std::max<Index>(plane_floats, 1);
  const Index batch =
      std::max<Index>(even_piece(std::max<Index>(shape[0], 1), planes / shape[1]), 1);
  const Index channels =
      even_piece(shape[1], planes, operands[0].strides[1] == 1 ? 2 * kLineFloats : 1);
  std::map<std::pair<Index, Index>, std::shared_ptr<const Operation>> operations;
  std::vector<Slab> slabs;
  for (Index n = 0; n < std::max<Index>(ceil_div(shape[0], batch), 1); ++n) {
    for (Index c = 0; c < ceil_div(shape[1], channels); ++c) {
      const std::array part{piece(n, batch, shape[0]), piece(c, channels, shape[1])};
      Slab& slab = slabs.emplace_back();
      std::vector<Dims> strides;
      for (const Operand& operand : operands) {
        grid::Box& window = slab.windows.emplace_back(whole(operand));
        std::ranges::copy(part, window.end() - std::ssize(operand.shape));
        strides.push_back(buffer_strides(operand, shape_of(operand, window)));
      }
      auto& operation = operations[{part[0].size(), part[1].size()}];
      if (operation == nullptr) operation = plan_slab(part[0].size(), part[1].size(), strides);
      slab.operation = operation;
    }
  }
  return plan(operands, std::move(slabs), model);
}

}  // namespace cliffless::slabs
