// The planner's choices for telling layers, so that a change of plan shows in review.

#include <gtest/gtest.h>

#include <fstream>
#include <regex>
#include <sstream>

#include "support/check.h"

namespace cliffless::testing {
namespace {

// Another architecture's kernels, and so their tile shapes, are not in the build.
#if defined(__x86_64__)

constexpr std::array<std::pair<const char*, Machine>, 5> kMachines = {{
    {"zen3", {Isa::kAvx2, 32 << 10, 512 << 10, 32 << 20, 1}},
    {"zen4", {Isa::kAvx512, 32 << 10, 1 << 20, 32 << 20, 1}},
    {"zen5", {Isa::kAvx512, 48 << 10, 1 << 20, 32 << 20, 1}},
    {"skylake_sp", {Isa::kAvx512, 32 << 10, 1 << 20, 33 << 20, 1}},
    {"unknown", {Isa::kBaseline, 32 << 10, 256 << 10, 8 << 20, 1}},
}};

std::string plans_on(const Machine& machine) {
  const std::regex telling(
      "pointwise_g(2|64)|volume_stem_k7|resnet_.*_b1|resnet_3x3s2.*|grouped_by(4|16)|"
      "depthwise(_k3|_k31|1d_k31|3d_k3)|dilated_12|channels_17|transposed2d_k4s2|long1d.*|"
      "unet3d_32|head_oc1_k3");
  std::ostringstream lines;
  for (const Shape& shape : read_shapes(source_root() / "bench" / "speed.csv")) {
    if (!std::regex_match(shape.name, telling)) continue;
    for (const ConvPass pass : {ConvPass::kForward, ConvPass::kGradInput, ConvPass::kGradWeight}) {
      for (const bool last : {false, true}) {
        const ConvPlan plan(shape.problem, pass, dense_layouts(shape.problem)[last].read,
                            {machine});
        const std::string words = plan.describe();
        lines << shape.name << ' ' << to_string(pass) << (last ? " last: " : " first: ")
              << std::regex_replace(words, std::regex(", \\d+ task.*"), "") << '\n';
      }
    }
  }
  return lines.str();
}

TEST(Planner, ChoosesThePinnedPlans) {
  for (const auto& [name, machine] : kMachines) {
    const std::string file = name + std::string(".txt");
    std::ostringstream pinned;
    pinned << std::ifstream(source_root() / "tests" / "cpp" / "plans" / file).rdbuf();
    const std::string chosen = plans_on(machine);
    if (chosen == pinned.str()) continue;
    const std::string fresh = ::testing::TempDir() + file;
    std::ofstream(fresh) << chosen;
    ADD_FAILURE() << "the plans changed; if that is meant, copy " << fresh
                  << " to tests/cpp/plans/";
  }
}

#endif

}  // namespace
}  // namespace cliffless::testing
