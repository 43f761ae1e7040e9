// Inputs that broke other libraries.

#include <gtest/gtest.h>

#include "support/check.h"

namespace cliffless::testing {
namespace {

void check_rows(std::initializer_list<std::string_view> rows) {
  for (const std::string_view row : rows) check_against_reference(parse_shape(row));
}

// The reference's gradients are zero, and the rig's results start as NaN.
TEST(AwkwardInputs, EmptyBatchGivesZeroWeightAndBiasGradients) {
  check_rows({"empty,conv,0,3,5,1,9,3,1,1,1,1", "empty,conv,0,32,32,1,8x8,3x3,1x1,1x1,1x1,1x1",
              "empty,conv,0,24,24,24,4x5x6,3x3x3,2x2x2,1x1x1,1x1x1,1x1x1",
              "empty,deconv,0,8,6,2,5x5,4x4,2x2,1x1,1x1,1x1"});
}

TEST(AwkwardInputs, StrideAboveTheKernel) {
  check_rows({"sparse,conv,2,5,19,1,41,2,7,1,0,0",
              "sparse,conv,2,17,17,17,20x23,2x1,3x4,1x1,1x0,0x2",
              "sparse,conv,1,16,16,1,3x3,1x1,5x5,1x1,0x0,0x0",
              "sparse,deconv,2,6,18,3,5x6,2x3,4x5,1x1,0x1,0x0,3x4"});
}

TEST(AwkwardInputs, KernelLongerThanTheInput) {
  check_rows({"long,conv,2,3,20,1,2,9,1,1,4,4",
              "long,conv,1,20,20,20,3x2,31x31,1x1,1x1,15x15,15x15",
              "long,conv,2,32,32,1,1x2,3x3,1x1,1x1,1x1,1x1",
              "long,conv,1,16,16,1,5x5,3x3,1x1,12x12,12x12,12x12"});
}

TEST(AwkwardInputs, PaddingWiderThanTheKernel) {
  check_rows({"wide,conv,2,4,9,1,6,3,1,1,40,0", "wide,conv,1,16,16,1,4x4,3x3,1x1,1x1,9x0,2x11",
              "wide,conv,1,18,18,18,4x4,1x1,2x2,1x1,5x3,0x7",
              "wide,deconv,1,5,7,1,9x9,2x2,2x2,1x1,6x0,3x9"});
}

TEST(AwkwardInputs, EveryTapFallsOnPadding) {
  check_rows({"blind,conv,2,3,17,1,1,1,2,1,1,1", "blind,conv,1,16,16,16,1x5,2x3,1x1,2x1,1x1,1x1",
              "blind,deconv,2,4,4,1,2,1,4,1,1,1"});
}

TEST(AwkwardInputs, OutputPaddingAtOrAboveTheStride) {
  check_rows({"extended,deconv,2,3,5,1,7,3,1,3,1,1,2",
              "extended,deconv,1,8,8,8,5x4,3x2,2x2,4x3,0x1,2x0,3x2",
              "extended,deconv,1,16,16,1,6x6,3x3,1x1,2x2,2x2,2x2,1x1"});
}

TEST(AwkwardInputs, StrideAndDilationWithACommonFactor) {
  check_rows({"common,conv,3,30,30,30,32,3,2,2,2,2",
              "common,conv,1,3,5,1,25x40,3x4,4x6,6x4,3x0,5x7",
              "common,deconv,2,6,4,2,7x9,3x3,2x3,4x3,1x0,2x2,1x2"});
}

TEST(AwkwardInputs, StrideAndDilationWhoseProductOverflows) {
  check_rows({"far,deconv,1,32,32,32,2x3,2x1,2147483648x1,2147483647x1,2147483647x0,2147483647x0"});
}

// Such a tensor is both channels-first and channels-last, and may bear either set of strides.
TEST(AwkwardInputs, UnitAxesThatFitBothLayouts) {
  for (const std::string_view row :
       {"unit,conv,3,1,1,1,6x7,3x3,1x1,1x1,1x1,1x1", "unit,conv,2,19,21,1,1x1,1x1,1x1,1x1,0x0,0x0",
        "unit,conv,1,1,18,1,9x1,3x1,1x1,1x1,1x0,1x0",
        "unit,conv,2,18,1,1,1x1x9,1x1x3,1x1x1,1x1x1,0x0x1,0x0x1",
        "unit,deconv,2,17,3,1,1x1,4x4,1x1,1x1,0x0,0x0"}) {
    const Shape shape = parse_shape(row);
    const std::vector<Layout> dense = dense_layouts(shape.problem);
    Coverage coverage;
    for (int mix = 0; mix < 8; ++mix) {
      const ConvStrides strides{dense[mix & 1].read.input, dense[mix >> 1 & 1].read.weight,
                                dense[mix >> 2].read.output};
      coverage.layouts.push_back({strides, strides});
    }
    check_against_reference(shape, coverage);
  }
}

// What autograd passes back from a sum.
TEST(AwkwardInputs, OutputGradientBroadcastFromOneValue) {
  for (const std::string_view row : {"summed,conv,2,16,20,1,9x10,3x3,1x1,1x1,1x1,1x1",
                                     "summed,conv,2,20,20,20,9x10,3x3,2x2,1x1,1x1,1x1"}) {
    const Shape shape = parse_shape(row);
    Coverage coverage{.layouts = dense_layouts(shape.problem)};
    for (Layout& layout : coverage.layouts) layout.read.output = {0, 0, 0, 0};
    check_against_reference(shape, coverage);
  }
}

TEST(AwkwardInputs, WeightsUpdatedInPlaceBetweenCalls) {
  const Shape shape = parse_shape("updated,conv,2,32,32,1,9x9,3x3,1x1,1x1,1x1,1x1");
  Random random(shape.name);
  const Operands before = random_operands(shape.problem, DataKind::kReals, random);
  Operands after = before;
  after.weight = random_operands(shape.problem, DataKind::kReals, random).weight;
  const Expected expected = reference(shape.problem, after);
  for (const Call call : {Call{ConvPass::kForward}, Call{ConvPass::kGradInput}}) {
    const Answer answer(call, after, expected);
    for (const Layout& layout : dense_layouts(shape.problem)) {
      Rig rig(shape, call, layout, before, Placement::kAtEnd);
      for (const Target& target : targets()) {
        for (const ConvPlan& plan : rig.candidates(target)) {
          rig.put(before);
          rig.run(target, plan);
          rig.put(after);
          rig.expect_no(answer.check_close(rig.run(target, plan)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace cliffless::testing
