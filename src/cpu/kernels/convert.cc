#include "cpu/kernels/convert.h"

#include "cpu/kernels/box_copy.h"

namespace cliffless::kernels {

void convert(const Table& table, const grid::Sizes& size, const Numbers<const float>& from,
             const Numbers<float>& to) {
  if (from.type == to.type) {
    // A caller's tensor is the one that is not dense.
    const bool fills_a_buffer = to.steps[grid::kInner] == 1;
    return box_copy(fills_a_buffer ? FarSide::kSource : FarSide::kTarget, size, from.steps,
                    to.steps)
        .run(table, from.data, to.data);
  }
  const grid::Order order = grid::memory_order(size, to.steps);
  grid::Sizes loops = grid::reordered(size, order);
  const grid::Sizes from_steps = grid::reordered(from.steps, order);
  const grid::Sizes to_steps = grid::reordered(to.steps, order);
  int next = grid::kInner;
  const auto take_axes = [&] {
    CopyAxis axis;
    for (; next >= 0; --next) {
      if (axis.count == 1) axis = {1, from_steps[next], to_steps[next]};
      if (from_steps[next] != axis.count * axis.from || to_steps[next] != axis.count * axis.to)
        break;
      axis.count *= std::exchange(loops[next], 1);
    }
    return axis;
  };
  const bool widens = is_short(from.type);
  Conversion args{.type = widens ? from.type : to.type, .widens = widens, .along = take_axes()};
  args.rows = take_axes();
  grid::for_each_offset(loops, from_steps, to_steps, [&](Index source, Index target) {
    args.from = stepped(from.data, from.type, source);
    args.to = stepped(to.data, to.type, target);
    table.convert(args);
  });
}

}  // namespace cliffless::kernels
