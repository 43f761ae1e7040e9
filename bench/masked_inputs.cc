#include <algorithm>
#include <array>
#include <cstdio>

#include "support/harness.h"
#include "support/layer.h"
#include "support/timing.h"

namespace cliffless::bench {
namespace {

constexpr double kAllowedOverDirect = 1.15;

// Whether the pixel in row `y` and column `x` of a plane `width` wide is zeroed.
struct Mask {
  const char* name;
  bool (*hides)(Index y, Index x, Index width);
};

constexpr std::array<Mask, 3> kMasks = {{
    {"half", [](Index, Index x, Index width) { return 2 * x >= width; }},
    {"blocks", [](Index y, Index x, Index) { return (y / 5 + x / 5) % 2 == 0; }},
    {"stripes", [](Index y, Index, Index) { return y / 3 % 2 == 0; }},
}};

void apply(const Mask& mask, std::span<float> values, const Dims& shape, const Dims& strides) {
  const std::size_t last = shape.size() - 1;
  for (Index i = 0; i < static_cast<Index>(elements_of(shape)); ++i) {
    const Index y = i / strides[last - 1] % shape[last - 1];
    if (mask.hides(y, i / strides[last] % shape[last], shape[last])) values[i] = 0;
  }
}

void run(const Options& options) {
  std::printf("%-48s %8s %8s", "time over the direct plan's", "plain", "relu");
  for (const Mask& mask : kMasks) std::printf(" %8s", mask.name);
  std::printf("\n");
  std::vector<double> masked;
  for (const Row& row : options.rows) {
    const ConvPlan plan = row.plan();
    if (plan.is_direct()) continue;
    const ConvPlan direct = row.plan({.algorithm = ConvAlgorithm::kDirect});
    Layer layer(row.problem, row.pass);
    layer.reserve_workspace(std::max(plan.workspace_bytes(), direct.workspace_bytes()));
    const bool reads_input = row.pass != ConvPass::kGradInput;
    const std::span<float> operand = reads_input ? layer.input() : layer.output();
    const std::vector<float> plain(operand.begin(), operand.end());
    const auto measure = [&] {
      const std::vector<double> seconds =
          race({[&] { layer.run(plan); }, [&] { layer.run(direct); }}, options.rounds);
      std::ranges::copy(plain, operand.begin());
      std::printf(" %8.2f", seconds[0] / seconds[1]);
      return seconds[0] / seconds[1];
    };
    std::printf("%-48s", row.label().c_str());
    measure();
    for (float& value : operand) value = std::max(value, 0.0F);
    measure();
    for (const Mask& mask : kMasks) {
      apply(mask, operand, reads_input ? row.problem.input_shape() : row.problem.output_shape(),
            reads_input ? row.strides().input : row.strides().output);
      masked.push_back(measure());
    }
    std::printf("\n");
  }
  if (masked.empty()) {
    std::printf("masked_inputs: no row takes Winograd\n");
    return;
  }
  const double worst = std::ranges::max(masked);
  std::printf("masked_inputs: geomean %.2f, worst %.2f (target under %.2f: %s)\n", geomean(masked),
              worst, kAllowedOverDirect, verdict(worst < kAllowedOverDirect));
}

}  // namespace
}  // namespace cliffless::bench

int main(int argc, char** argv) {
  return cliffless::bench::run_main(
      {.summary = "Winograd's time over the direct plan's, on inputs that are half zeros.",
       .run = cliffless::bench::run,
       .default_filter = "resnet_3x3_|vgg_256|unet3d_128|channels_|grouped_by(16|24)|dilated_"},
      argc, argv);
}
