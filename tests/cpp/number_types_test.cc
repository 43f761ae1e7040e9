// The C++ interface to other number types. Python's tests compare many results with PyTorch's.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "cliffless/conv.h"
#include "cpu/kernels/convert.h"

namespace cliffless::testing {
namespace {

constexpr Isa kIsas[] = {Isa::kBaseline, Isa::kNeon, Isa::kAvx2, Isa::kAvx512};

template <class T>
std::vector<T> sums_of_pairs(std::vector<T> input, T one, Isa isa) {
  const ConvProblem problem{.axes = {{.input = std::ssize(input), .kernel = 2}}};
  const ConvStrides strides = ConvStrides::channels_last(problem);
  std::vector<T> weight(2, one);
  std::vector<T> output(input.size() - 1);
  const auto x = tagged(TensorView<T>{input.data(), problem.input_shape(), strides.input});
  const ConvPlan plan(problem, ConvPass::kForward, strides, {.machine = {isa}, .type = x.type});
  std::vector<std::byte> workspace(plan.workspace_bytes());
  const auto filter = tagged(TensorView<T>{weight.data(), problem.weight_shape(), strides.weight});
  Tensor y = tagged(TensorView<T>{output.data(), problem.output_shape(), strides.output});
  plan.forward(x, filter, {}, y, {workspace});
  y.type = NumberType::kFloat32;
  EXPECT_THROW(plan.forward(x, filter, {}, y, {workspace}), Error);
  return output;
}

TEST(NumberTypes, APlanTakesTaggedTensorsOfItsTypeAlone) {
  for (const Isa isa : kIsas) {
    if (!is_supported(isa)) continue;
    EXPECT_EQ(sums_of_pairs<double>({1, 0x1p-40, 3}, 1, isa),
              (std::vector{1 + 0x1p-40, 3 + 0x1p-40}));
    EXPECT_EQ(sums_of_pairs<Bfloat16>({{0x3f80}, {0x4000}}, {0x3f80}, isa)[0].bits, 0x4040);
    EXPECT_EQ(sums_of_pairs<Float16>({{0x3c00}, {0x4000}}, {0x3c00}, isa)[0].bits, 0x4200);
  }
}

TEST(NumberTypes, EveryValueSurvivesAndEveryMidpointRoundsToEven) {
  for (const Isa isa : kIsas) {
    if (!is_supported(isa)) continue;
    for (const NumberType type : {NumberType::kBfloat16, NumberType::kFloat16}) {
      const Index infinity = type == NumberType::kFloat16 ? 0x7c00 : 0x7f80;
      const Index count = infinity + 2;
      std::vector<std::uint16_t> bits(count);
      std::vector<float> wide(count);
      for (Index i = 0; i < count; ++i)
        bits[i] = static_cast<std::uint16_t>(i | (i % 3 == 0 ? 0x8000 : 0));
      const auto narrowed = [&] {
        std::vector<std::uint16_t> result(count);
        kernels::table(isa).convert(
            {wide.data(), reinterpret_cast<float*>(result.data()), type, false, {count, 1, 1}});
        return result;
      };
      kernels::table(isa).convert(
          {reinterpret_cast<float*>(bits.data()), wide.data(), type, true, {count, 1, 1}});
      EXPECT_TRUE(std::isinf(wide[infinity]) && std::isnan(wide[infinity + 1]));
      EXPECT_TRUE(std::equal(bits.begin(), bits.end() - 1, narrowed().begin()));
      for (Index i = 0; i + 1 < infinity; ++i) {
        wide[i] = static_cast<float>((double{std::abs(wide[i])} + std::abs(wide[i + 1])) / 2);
      }
      const std::vector<std::uint16_t> rounded = narrowed();
      for (Index i = 0; i + 1 < infinity; ++i) ASSERT_EQ(rounded[i], i + i % 2) << name_of(type);
    }
  }
}

}  // namespace
}  // namespace cliffless::testing
