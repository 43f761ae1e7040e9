#include "cpu/conv/winograd/tiles.h"

#include "base/text.h"

namespace cliffless::conv {

void WinogradTiles::list(const Image& image, const Extents& size, kernels::WinogradTile* storage,
                         kernels::WinogradTransform& transform) const {
  const auto for_each_square = [&](int dim, const auto& visit) {
    const Index dilation = problem_.axes[dim].dilation;
    for (Index start = 0; start < size[dim]; start += cell(dim)) {
      for (Index first = start; first < std::min(start + dilation, size[dim]); ++first) {
        unsigned mask = 0;
        for (int i = 0; i < image.square; ++i) {
          const Index position = first + i * dilation;
          const Range& present = image.present[dim];
          mask |= position >= present.begin && position < present.end ? 1U << i : 0;
        }
        visit(first * image.layout[dim], static_cast<std::uint8_t>(mask));
      }
    }
  };
  kernels::WinogradTile* next = storage;
  for (Index n = 0; n < size[kBatch]; ++n) {
    for (Index z = 0; z < image.slices; ++z) {
      const bool is_present = z >= image.present[kDepth].begin && z < image.present[kDepth].end;
      const Index slice = n * image.layout[kBatch] + z * image.layout[kDepth];
      for_each_square(kHeight, [&](Index row, std::uint8_t rows) {
        for_each_square(kWidth, [&](Index column, std::uint8_t columns) {
          *next++ = {slice + row + column, is_present ? rows : std::uint8_t{0}, columns};
        });
      });
    }
  }
  transform.tiles = {storage, next};
  transform.row_step = image.layout[kHeight] * problem_.axes[kHeight].dilation;
  transform.column_step = image.layout[kWidth] * problem_.axes[kWidth].dilation;
}

void WinogradTiles::list_inputs(const InputStage& input, const Box& box,
                                kernels::WinogradTile* storage,
                                kernels::WinogradTransform& transform) const {
  const Extents size = size_of(box);
  Image image{.slices = input_slices(size), .square = kernels_.points()};
  for (int dim = 0; dim < kPixelDims; ++dim) {
    const Axis& axis = problem_.axes[dim];
    image.layout.step[dim] = input.step(dim);
    image.present[dim] =
        Range{0, size[dim] + axis.halo()}.within(inside(box[dim].begin - axis.pad, 1, axis.in));
  }
  list(image, size, storage, transform);
}

void WinogradTiles::list_outputs(const Layout& layout, const Extents& size,
                                 kernels::WinogradTile* storage,
                                 kernels::WinogradTransform& transform) const {
  Image image{.layout = layout, .slices = size[kDepth], .square = kernels_.outputs};
  for (int dim = 0; dim < kPixelDims; ++dim) image.present[dim] = {0, size[dim]};
  list(image, size, storage, transform);
}

std::string WinogradTiles::describe() const {
  return text("Winograd F(", kernels_.outputs, "×", kernels_.outputs, ", ", kernels_.taps, "×",
              kernels_.taps, ")");
}

}  // namespace cliffless::conv
