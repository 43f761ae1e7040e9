#include "cpu/norm/operand.h"

#include "cpu/kernels/convert.h"

namespace cliffless::norm {
namespace {

// A copy's axes, as they run from the tensor to the stage: channels first.
using Box = std::array<kernels::CopyAxis, Operand::kMaxAxes + 1>;

using Axis = kernels::CopyAxis;

grid::Sizes each(const Box& box, Index Axis::* field) {
  return {box[4].*field, box[3].*field, box[2].*field, box[1].*field, box[0].*field};
}

// Cuts a patch into the fewest boxes, and calls visit(box, tensor offset, stage offset) for each.
template <class Visit>
void for_each_box(const Operand& operand, const Patch& patch, StageSteps stage, Visit visit) {
  for (Index position = patch.positions.begin; position < patch.positions.end;) {
    const Index left = patch.positions.end - position;
    Box box{{{patch.channels.size(), operand.channel_step, stage.channel}}};
    Index size = 1;
    for (int axis = 0; axis < operand.axes; ++axis) {
      const Index whole = operand.counts[axis];
      const Index count = std::min(left / size, whole - position / size % whole);
      box[axis + 1] = {count, operand.steps[axis], size * stage.position};
      size *= count;
      if (count < whole) break;
    }
    visit(box, patch.channels.begin * operand.channel_step + operand.offset(position),
          (position - patch.positions.begin) * stage.position);
    position += size;
  }
}

}  // namespace

Operand::Operand(const Dims& shape, const Dims& strides, bool batch_is_position)
    : sample_step(batch_is_position ? 0 : strides[0]),
      channel_step(shape[1] == 1 ? 1 : strides[1]) {
  for (std::size_t axis = shape.size(); axis-- > (batch_is_position ? 0 : 1);) {
    if (axis == 1 || shape[axis] == 1) continue;
    if (counts[axes - 1] > 1 && strides[axis] != counts[axes - 1] * steps[axes - 1]) ++axes;
    if (counts[axes - 1] == 1) steps[axes - 1] = strides[axis];
    counts[axes - 1] *= shape[axis];
  }
}

void Operand::gather(const kernels::Table& table, const float* sample, const Patch& patch,
                     float* stage, StageSteps stage_steps) const {
  for_each_box(*this, patch, stage_steps, [&](const Box& box, Index from, Index to) {
    if (is_short(type)) {
      return kernels::convert(table, each(box, &Axis::count),
                              {stepped(sample, type, from), type, each(box, &Axis::from)},
                              {stage + to, NumberType::kFloat32, each(box, &Axis::to)});
    }
    kernels::StridedCopy(kernels::FarSide::kSource, {box[0], box[1], box[2], box[3], box[4]})
        .run(table, sample + from, stage + to);
  });
}

void Operand::scatter(const kernels::Table& table, const float* stage, StageSteps stage_steps,
                      float* sample, const Patch& patch) const {
  for_each_box(*this, patch, stage_steps, [&](Box box, Index to, Index from) {
    for (Axis& axis : box) std::swap(axis.from, axis.to);
    if (is_short(type)) {
      return kernels::convert(table, each(box, &Axis::count),
                              {stage + from, NumberType::kFloat32, each(box, &Axis::from)},
                              {stepped(sample, type, to), type, each(box, &Axis::to)});
    }
    kernels::StridedCopy(kernels::FarSide::kTarget, {box[0], box[1], box[2], box[3], box[4]})
        .run(table, stage + from, sample + to);
  });
}

float Operand::value_at(const kernels::Table& table, const float* tensor, Index offset) const {
  if (!is_short(type)) return tensor[offset];
  float value = 0;
  table.convert({stepped(tensor, type, offset), &value, type});
  return value;
}

}  // namespace cliffless::norm
