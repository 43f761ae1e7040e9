// The rows of the shapes files against the reference.

#include <gtest/gtest.h>

#include "support/check.h"
#include "support/problems.h"

namespace cliffless::testing {
namespace {

// In units of test_cost. By default each row runs with its chosen plans, scaled down if it is
// heavy, and seeded shares of the rows go further. A full run takes each row all the way.
struct Budget {
  double light;            // A row up to this cost always runs at full size.
  double every_candidate;  // The share of rows on which every candidate runs.
  double full_size;        // A heavier row runs at full size with a chance of this over its cost.
};

// Beyond this only a full run takes a row at full size: it would last several seconds.
constexpr double kHeaviestByDefault = 5e8;
// The size to which a full run scales rows for every candidate, and the topologies throughout.
constexpr double kFullRunCost = 5e7;

void check_row(const Shape& shape, const Budget& budget) {
  const double cost = test_cost(shape.problem);
  const double limit = settings().all ? kFullRunCost : budget.light;
  if (is_selected(shape.name)) {
    check_against_reference({shape.name, scaled_down(shape.problem, limit, test_cost)},
                            {.depth = Depth::kChosenOnIntegers});
  }
  if (is_selected(shape.name, budget.every_candidate)) {
    check_against_reference({shape.name, scaled_down(shape.problem, limit)});
  }
  const double share = cost <= kHeaviestByDefault ? budget.full_size / cost : 0;
  const Shape whole{shape.name + "/whole", shape.problem};
  if (cost > limit && budget.full_size > 0 && is_selected(whole.name, share)) {
    check_against_reference(whole, {.depth = Depth::kChosen});
  }
}

void check_file(const std::filesystem::path& path, const Budget& budget, int part = 0,
                int parts = 1) {
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "the public shapes are absent: no " << path;
  const std::vector<Shape> shapes = read_shapes(path);
  ASSERT_FALSE(shapes.empty());
  for (std::size_t row = part; row < shapes.size() && !has_failed_enough(); row += parts) {
    check_row(shapes[row], budget);
  }
}

constexpr Budget kSweep{.light = 1e6, .every_candidate = 0.04, .full_size = 1e5};
constexpr Budget kEdge{.light = 2e6, .every_candidate = 0.25, .full_size = 3e6};

// In halves, which can run side by side.
TEST(SweepEvenRows, MatchTheReference) { check_file(shared_shapes("sweep.csv.gz"), kSweep, 0, 2); }

TEST(SweepOddRows, MatchTheReference) { check_file(shared_shapes("sweep.csv.gz"), kSweep, 1, 2); }

TEST(EdgeEvenRows, MatchTheReference) { check_file(shared_shapes("edge.csv"), kEdge, 0, 2); }

TEST(EdgeOddRows, MatchTheReference) { check_file(shared_shapes("edge.csv"), kEdge, 1, 2); }

TEST(ShapeFiles, ReportedRowsMatchTheReference) {
  check_file(shared_shapes("reported.csv"), {.light = 2e6, .every_candidate = 1, .full_size = 2e7});
}

TEST(ShapeFiles, ScaledDownTopologiesMatchTheReference) {
  check_file(shared_shapes("topologies.csv"),
             {.light = 3e6, .every_candidate = 0.05, .full_size = 0});
}

TEST(ShapeFiles, ScaledDownSpeedRowsMatchTheReference) {
  check_file(source_root() / "bench" / "speed.csv",
             {.light = 3e6, .every_candidate = 0.5, .full_size = 0});
}

}  // namespace
}  // namespace cliffless::testing
