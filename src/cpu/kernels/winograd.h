#pragma once

// Winograd's transforms. They mix all pixels of a tile, so an output's rounding error follows the
// tile's largest magnitude, its peak. The kernels also find where that would show.

#include <cstdint>
#include <span>

#include "cpu/kernels/epilogue.h"

namespace cliffless::kernels {

// One square of an image, and which of its rows and columns exist (bit i for the i-th).
struct WinogradTile {
  Index offset = 0;
  std::uint8_t rows = 0;
  std::uint8_t columns = 0;
};

// Moves squares between an image, where element (i, j) of channel c is at
//   tile.offset + i * row_step + j * column_step + c,
// and the Winograd domain, where point p of tile t is at p * point_step + t * tile_step + c.
// Missing elements read as zero and are not written. `channels` is at least one vector.
struct WinogradTransform {
  const float* from = nullptr;
  float* to = nullptr;
  std::span<const WinogradTile> tiles;
  Index row_step = 0;
  Index column_step = 0;
  Index point_step = 0;
  Index tile_step = 0;
  Index channels = 0;
  Epilogue epilogue;  // On the way back to the image. It cannot accumulate.
};

// A set of a tile's pixels: bit kPixelRowBits * i + j stands for element (i, j).
using PixelSet = std::uint64_t;
inline constexpr int kPixelRowBits = 8;

constexpr PixelSet pixels_in(const WinogradTile& tile) {
  // Spreads each bit of `rows` to the start of its own row.
  const PixelSet row_starts = (tile.rows & 0x7fU) * 0x0002040810204081U & 0x0101010101010101U;
  return row_starts * tile.columns;
}

// The outputs of a tile that the transform must not supply.
struct FaintOutputs {
  PixelSet all = 0;
  PixelSet zero = 0;  // Those of them whose receptive field holds only zeros.
};

// Finds the outputs in whose receptive field nothing exceeds `least_share` of the peak. Output
// tile t reads the input tiles t + k * slice_tiles, for k < slices.
struct FaintSearch {
  WinogradTransform input;  // As it was transformed.
  Index slices = 1;
  Index slice_tiles = 0;
  std::span<const WinogradTile> outputs;
  float least_share = 0;
  FaintOutputs* faint = nullptr;  // One for each output tile.
};

// On each side, for each tile t and channel c,
//   largest[c] = max(largest[c], peaks[t * step + c] * the other side's largest peak in tile t)
struct PeakProducts {
  struct Side {
    const float* peaks = nullptr;
    Index step = 0;
    Index channels = 0;
    float* largest = nullptr;
  };

  Side input;
  Side grad;
  Index tiles = 0;
};

// F(outputs, taps) along both axes, on points() × points() products.
struct WinogradKernels {
  using ToPoints = void (*)(const WinogradTransform&);
  using FromPoints = bool (*)(const WinogradTransform&);  // False if a result is not finite.

  int outputs = 0;
  int taps = 0;
  // These two write each channel's peak as one more point, after the others.
  ToPoints input = nullptr;
  ToPoints grad_output = nullptr;
  ToPoints weight = nullptr;
  FromPoints output = nullptr;
  FromPoints grad_weight = nullptr;
  bool (*find_faint)(const FaintSearch&) = nullptr;  // True if there are any.
  void (*raise_peak_products)(const PeakProducts&) = nullptr;

  int points() const { return outputs + taps - 1; }
};

}  // namespace cliffless::kernels
