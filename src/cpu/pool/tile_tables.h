#pragma once

#include "cpu/pool/job.h"

namespace cliffless::pool {

// The most that a tile holds.
struct TileShape {
  Index rows = 1;  // Depth and height as one.
  Index columns = 1;
  bool has_windows = true;  // If not, all its columns have the same one.
  bool has_strips = false;
};

// One worker's lists of the windows in a tile. They serve every plane.
class TileTables {
 public:
  TileTables(const Job& job, TileShape shape, Arena& arena);

  // Describes these results in `tile`. Does nothing that the last call has done.
  void fill(Range rows, Range columns, kernels::PoolTile& tile);

 private:
  void fill_columns(kernels::PoolTile& tile);
  void fill_strips(kernels::PoolTile& tile);
  void fill_rows(kernels::PoolTile& tile);

  const Job& job_;
  TileShape shape_;
  kernels::ResultRow* result_rows_;
  kernels::SourceRow* source_rows_;
  kernels::ColumnWindows windows_;
  kernels::Strip* strips_;
  Range rows_;
  Range columns_;
  Index first_source_ = 0;
};

}  // namespace cliffless::pool
