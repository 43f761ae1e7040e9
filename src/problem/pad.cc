#include "problem/pad.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace cliffless {
namespace {

constexpr Index kLongestPad = Index{1} << 40;

const char* name_of(PadMode mode) {
  return std::array{"constant", "reflect", "replicate", "circular"}[static_cast<std::size_t>(mode)];
}

}  // namespace

void PadProblem::validate() const {
  if (before.size() != shape.size() || after.size() != shape.size()) {
    fail("pad: the input is ", shape, ", but the pads are ", before, " and ", after);
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Index most = mode == PadMode::kConstant || shape[axis] > 0 ? kLongestPad : 0;
    if (mode == PadMode::kReflect) most = std::max<Index>(shape[axis] - 1, 0);
    if (mode == PadMode::kCircular) most = shape[axis];
    for (const Index pad : {before[axis], after[axis]}) {
      if (pad >= 0 && pad <= most) continue;
      fail("pad: axis ", axis, " of ", shape, " is padded by ", pad, ", but ", name_of(mode),
           " padding takes 0 to ", most);
    }
  }
}

Dims PadProblem::output_shape() const {
  validate();
  Dims padded = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    padded[axis] += before[axis] + after[axis];
  }
  return padded;
}

std::string PadProblem::to_string() const {
  return text(name_of(mode), " pad ", shape, " → ", output_shape());
}

}  // namespace cliffless
