#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "cliffless/tensor.h"

namespace cliffless::kernels {

// Fetches the memory of the next piece of work into cache, a few lines at a time, while a kernel
// computes the present one. The hardware cannot: a tile is many short streams, and a staged one is
// read in one burst with nothing to hide it behind.
class Prefetcher {
 public:
  struct Axis {
    Index count = 1;
    Index step = 0;
  };
  static constexpr std::size_t kMaxAxes = 7;

  void clear() { regions_size_ = region_ = 0, lines_ = 0; }

  // Adds a block of floats with axes in any order. One too sparse to repay fetching is ignored.
  void add(const float* start, std::span<const Axis> axes);

  // Spreads what was added over this many vector FMAs. Returns null if there is nothing to fetch.
  Prefetcher* pace(double fmas);

  // Kernels report their progress here, once for each tile.
  void advance(Index fmas) {
    credit_ += fmas * rate_;
    if (credit_ >= kBurst * kOneLine) fetch();
  }

 private:
  static constexpr Index kOneLine = 1 << 16;  // The credit that fetching one line takes.
  static constexpr Index kBurst = 4;

  // Rows of `row_bytes`, repeated along `axes`.
  struct Region {
    const char* start;
    Index row_bytes;
    std::array<Axis, kMaxAxes> axes;
    int rank;
  };

  void begin_region();
  void begin_row();
  void next_row();
  void fetch();

  std::array<Region, 2> regions_{};
  int regions_size_ = 0;
  Index lines_ = 0;
  Index rate_ = 0;
  Index credit_ = 0;

  int region_ = 0;
  std::array<Index, kMaxAxes> position_{};
  const char* row_ = nullptr;
  const char* next_ = nullptr;
  Index left_in_row_ = 0;
};

}  // namespace cliffless::kernels
