#include <cmath>

#include "base/arithmetic.h"
#include "base/text.h"
#include "cliffless/norm.h"

namespace cliffless {
namespace {

// Leaves room to multiply a count by the size of an element.
constexpr double kMostElements = 0x1p56;

}  // namespace

void NormProblem::validate() const {
  if (shape.size() < 2) fail("norm: the input is ", shape, ", but needs a batch and channels");
  double elements = 1;
  for (const Index size : shape) {
    if (size < 1) fail("norm: the input is ", shape, ", but no axis may be empty");
    elements *= real(size);
  }
  if (elements > kMostElements) fail("norm: an input of ", shape, " is too large");
  if (kind == NormKind::kGroup && (groups < 1 || shape[1] % groups != 0)) {
    fail("norm: ", shape[1], " channels do not divide into ", groups, " groups");
  }
  if (!std::isfinite(epsilon) || epsilon < 0) {
    fail("norm: epsilon is ", epsilon, ", but must be finite and not negative");
  }
}

Index NormProblem::statistics() const {
  validate();
  return kind == NormKind::kGroup ? shape[0] * groups : shape[1];
}

double NormProblem::flops(NormPass pass) const {
  validate();
  // Forward, a scale and a shift. Backward, sums of the gradient and of its product with the input,
  // and a scale. Statistics that depend on the input add three operations to either.
  double flops = (pass == NormPass::kForward ? 2 : 4) + (kind == NormKind::kRunning ? 0 : 3);
  for (const Index size : shape) flops *= real(size);
  return flops;
}

std::string NormProblem::to_string() const {
  if (kind == NormKind::kGroup) return text("group_norm ", shape, " groups ", groups);
  return text("batch_norm ", shape, kind == NormKind::kRunning ? " eval" : "");
}

}  // namespace cliffless
