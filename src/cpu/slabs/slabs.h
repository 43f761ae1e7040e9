#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/grid.h"
#include "base/number.h"
#include "cpu/cost/model.h"
#include "cpu/kernels/convert.h"
#include "cpu/runtime/operation.h"

namespace cliffless::slabs {

// A float32 operation serves the short types slab by slab: the operands of one slab are widened to
// buffers that stay in cache, and its results are rounded from there.

enum class Use : std::uint8_t {
  kRead,
  kWritten,
  kUpdated,  // Read and written.
  kSummed,   // Each slab makes one term of the whole tensor.
  kAsItIs,   // Not converted. Its type says how large its elements are.
};

struct Operand {
  Use use = Use::kAsItIs;
  NumberType type = NumberType::kFloat32;
  Dims shape;
  Dims strides;
};

// The part of each operand that one slab has. Any missing axes come first.
using Windows = std::vector<grid::Box>;

struct Slab {
  Windows windows;
  std::shared_ptr<const Operation> operation;
};

void convert_in_parallel(const cost::Model& model, Executor* executor, const grid::Sizes& size,
                         const kernels::Numbers<float>& from, const kernels::Numbers<float>& to);

// The strides that a slab's operation finds in a window of that shape.
Dims buffer_strides(const Operand& operand, const Dims& shape);
Dims shape_of(const Operand& operand, const grid::Box& window);
grid::Box whole(const Operand& operand);

std::unique_ptr<Operation> plan(std::vector<Operand> operands, std::vector<Slab> slabs,
                                const cost::Model& model);

// For an operation that treats each plane on its own.
// plan_slab(batch, channels, strides) plans it for that many. All operands have those axes.
using PlanSlab = std::function<std::unique_ptr<Operation>(Index, Index, const std::vector<Dims>&)>;
std::unique_ptr<Operation> plan_by_planes(const std::vector<Operand>& operands,
                                          const PlanSlab& plan_slab, const cost::Model& model);

}  // namespace cliffless::slabs
