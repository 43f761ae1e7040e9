// Every candidate on seeded random problems. CLIFFLESS_TEST_ONLY=strided/17 runs one of them alone.

#include <gtest/gtest.h>

#include "support/check.h"
#include "support/problems.h"

namespace cliffless::testing {
namespace {

struct Family {
  std::string name;
  int cases;
  ConvProblem (*draw)(Random& random, double max_cost);
  double max_cost;
  bool any_strides = false;
  bool tiny_caches = false;  // So that small problems split into many tiles.
};

Tally check_family(const Family& family) {
  Tally total;
  for (int i = 0; i < case_count(family.cases) && !has_failed_enough(); ++i) {
    const std::string name = family.name + "/" + std::to_string(i);
    if (!is_selected(name)) continue;
    Random random(name);
    const Shape shape{name, family.draw(random, family.max_cost)};
    Coverage coverage;
    if (family.any_strides) coverage.layouts = {random_layout(shape.problem, random)};
    if (family.tiny_caches) {
      const Index l1_bytes = random.one_of({256, 1024, 4096});
      const Index l2_bytes = l1_bytes * random.one_of({2, 8, 16});
      for (Target& target : coverage.targets) target = target.with_caches(l1_bytes, l2_bytes);
    }
    const Tally tally = check_against_reference(shape, coverage);
    total.direct += tally.direct;
    total.winograd += tally.winograd;
    total.bands += tally.bands;
  }
  return total;
}

// Also expects that the family reaches the plans that it is there for.
void check_family(const Family& family, int Tally::* aim) {
  const int earlier_cases = selected_cases();
  const Tally tally = check_family(family);
  if (settings().only.empty()) {
    EXPECT_GE(tally.*aim, selected_cases() - earlier_cases) << "too few had such candidates";
  }
}

TEST(RandomProblems, InDenseLayouts) { check_family({"dense", 300, random_problem, 1e6}); }

TEST(RandomProblems, WithAnyStrides) {
  check_family({"strided", 1000, random_problem, 5e5, /*any_strides=*/true});
}

TEST(RandomProblems, WithTinyCaches) {
  check_family({"tiled", 200, random_problem, 1e6, /*any_strides=*/false, /*tiny_caches=*/true});
}

TEST(RandomProblems, WithTinyCachesAndAnyStrides) {
  check_family(
      {"tiled_strided", 500, random_problem, 5e5, /*any_strides=*/true, /*tiny_caches=*/true});
}

TEST(RandomBands, InDenseLayouts) {
  check_family({"bands", 120, random_band_problem, 1e6}, &Tally::bands);
}

TEST(RandomBands, WithAnyStrides) {
  check_family({"bands_strided", 150, random_band_problem, 1e6, /*any_strides=*/true});
}

TEST(RandomBands, WithTinyCaches) {
  check_family({"bands_tiled", 60, random_band_problem, 1e6, /*any_strides=*/false,
                /*tiny_caches=*/true},
               &Tally::bands);
}

TEST(RandomWinograd, InDenseLayouts) {
  check_family({"winograd", 25, random_winograd_problem, 8e6}, &Tally::winograd);
}

TEST(RandomWinograd, WithAnyStrides) {
  check_family({"winograd_strided", 40, random_winograd_problem, 5e6, /*any_strides=*/true},
               &Tally::winograd);
}

TEST(RandomWinograd, WithTinyCaches) {
  check_family({"winograd_tiled", 20, random_winograd_problem, 8e6, /*any_strides=*/false,
                /*tiny_caches=*/true},
               &Tally::winograd);
}

}  // namespace
}  // namespace cliffless::testing
