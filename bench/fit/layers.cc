#include "fit/layers.h"

#include <random>

#include "support/layer.h"

namespace cliffless::bench {
namespace {

constexpr int kLayers = 160;
constexpr int kHeldOutEvery = 4;
constexpr double kFewestFlops = 2e6;
constexpr double kMostFlops = 1e9;
constexpr std::size_t kMostElements = 8 << 20;

ConvProblem draw(std::mt19937& bits) {
  const auto one_of = [&](std::initializer_list<Index> choices) {
    return choices.begin()[bits() % choices.size()];
  };
  const auto channels = [&] {
    return one_of({16, 24, 32, 40, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 768, 1024});
  };
  ConvProblem problem{.batch = one_of({1, 1, 1, 2, 4, 8, 8, 16}),
                      .in_channels = channels(),
                      .out_channels = channels(),
                      .transposed = bits() % 10 == 0};
  const Index kind = one_of({0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 4});
  if (kind == 1) problem.groups = problem.out_channels = problem.in_channels;
  if (kind == 2) problem.groups = one_of({2, 4, 8});
  if (kind == 3) problem.in_channels = one_of({1, 2, 3, 4});
  if (kind == 4) problem.out_channels = one_of({1, 2, 3});

  const Index rank = one_of({1, 2, 2, 2, 2, 2, 3});
  ConvAxis axis{.input = rank == 1   ? one_of({50, 200, 1000, 4000})
                         : rank == 2 ? one_of({7, 14, 14, 20, 28, 28, 40, 56, 64, 112, 224})
                                     : one_of({6, 12, 24, 48}),
                .kernel = kind == 1 ? one_of({3, 3, 5, 7}) : one_of({1, 1, 1, 2, 3, 3, 3, 4, 5, 7}),
                .stride = one_of({1, 1, 1, 2})};
  if (axis.kernel == 3 && axis.stride == 1) axis.dilation = one_of({1, 1, 1, 1, 2});
  problem.axes.assign(static_cast<std::size_t>(rank),
                      axis.padded(ConvPadding::kSame, problem.transposed));
  return problem;
}

}  // namespace

std::vector<Row> generated_rows() {
  std::mt19937 bits(1);  // NOLINT(cert-msc*)
  std::vector<Row> rows;
  for (int layer = 0; layer < kLayers;) {
    const ConvProblem problem = draw(bits);
    const std::size_t elements =
        elements_of(problem.input_shape()) + elements_of(problem.output_shape());
    if (problem.flops() < kFewestFlops || problem.flops() > kMostFlops) continue;
    if (elements > kMostElements) continue;
    const std::string name = (++layer % kHeldOutEvery == 0 ? "held_out_" : "generated_");
    for (const ConvPass pass : {ConvPass::kForward, ConvPass::kGradInput, ConvPass::kGradWeight}) {
      for (const bool last : {false, true}) {
        rows.push_back({name + std::to_string(layer), problem, pass, last});
      }
    }
  }
  return rows;
}

bool is_held_out(const Row& row) { return row.layer.starts_with("held_out_"); }

}  // namespace cliffless::bench
