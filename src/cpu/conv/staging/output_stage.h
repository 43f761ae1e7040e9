#pragma once

#include "cpu/conv/schedule.h"
#include "cpu/conv/staging/tile_copy.h"

namespace cliffless::conv {

// A tile of the output on its way from the kernels, or of its gradient on the way to them: where
// the tensor has it, or copied through a buffer.
class OutputStage {
 public:
  OutputStage(const Job& job, bool is_copied)
      : job_(job),
        is_copied_(is_copied),
        contiguity_(job.problem.out, kOutputSet, job.problem.extents()) {}

  bool is_copied() const { return is_copied_; }

  // `buffer` is ignored for a tile in place.
  void lay_out(const Buffer& buffer) {
    buffer_ = is_copied_ ? buffer : Buffer{job_.problem.out, 0};
  }
  const Layout& layout() const { return buffer_.layout; }
  Index step(int dim) const { return buffer_.layout[dim]; }
  Index floats() const { return buffer_.floats; }

  // How scattered a tile is in the tensor, and its floats weighted by that.
  double slowdown(const Extents& size) const { return contiguity_.slowdown(size); }
  double traffic_for(const Extents& size) const { return output_floats(size) * slowdown(size); }
  // Of that many tiles.
  cost::Traffic loads(const Extents& size, double tiles) const {
    return traffic(loading(size), size, tiles);
  }
  cost::Traffic stores(const Extents& size, double tiles) const {
    return traffic(storing(size), size, tiles);
  }

  // Returns where the gradient of `box` now starts.
  const float* load(const float* grad, const Box& box, float* buffer) const {
    grad += job_.problem.out.offset(box);
    if (!is_copied_) return grad;
    loading(size_of(box)).run(job_.table(), grad, buffer);
    return buffer;
  }

  // Where the kernels write a tile that belongs at `target`, and the copy that then takes it there.
  float* place(float* target, float* buffer) const { return is_copied_ ? buffer : target; }
  void store(const Extents& size, const float* buffer, float* target) const {
    if (is_copied_) storing(size).run(job_.table(), buffer, target);
  }

 private:
  cost::Traffic traffic(const kernels::StridedCopy& copy, const Extents& size, double tiles) const {
    return {job_.memory_cycles(tiles * traffic_for(size)),
            is_copied_ ? tiles * job_.model.copy(copy) : 0};
  }
  kernels::StridedCopy loading(const Extents& size) const {
    return tile_copy(kernels::FarSide::kSource, kOutputSet, size, job_.problem.out, layout());
  }
  kernels::StridedCopy storing(const Extents& size) const {
    return tile_copy(kernels::FarSide::kTarget, kOutputSet, size, layout(), job_.problem.out);
  }

  const Job& job_;
  bool is_copied_;
  Contiguity contiguity_;
  Buffer buffer_;
};

}  // namespace cliffless::conv
