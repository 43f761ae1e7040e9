#include "cpu/slabs/stand_ins.h"

#include "base/call.h"
#include "cpu/slabs/slabs.h"

namespace cliffless::slabs {

void StandIns::replace(ConstTensor& operand) {
  if (!needs_one(operand)) return;
  const Tensor stand_in = make(operand);
  convert(operand, stand_in);
  operand = stand_in;
}

void StandIns::replace(Tensor& result, bool is_read_too) {
  if (!needs_one(result)) return;
  const Tensor stand_in = make(result);
  if (is_read_too) convert(result, stand_in);
  results_.emplace_back(stand_in, std::exchange(result, stand_in));
}

void StandIns::finish() const {
  for (const auto& [stand_in, result] : results_) convert(stand_in, result);
}

bool StandIns::needs_one(const ConstTensor& tensor) const {
  if (tensor.data == nullptr) return false;
  check_not_float64(operation_, tensor.type);
  return is_short(tensor.type);
}

Tensor StandIns::make(const ConstTensor& tensor) {
  const auto floats =
      static_cast<std::size_t>(grid::volume(grid::widened(tensor.shape, 1)) + kLineFloats);
  float* const memory = memory_.emplace_back(std::make_unique_for_overwrite<float[]>(floats)).get();
  return {Arena(reinterpret_cast<std::byte*>(memory)).take<float>(0), tensor.shape,
          buffer_strides({Use::kRead, tensor.type, tensor.shape, tensor.strides}, tensor.shape)};
}

void StandIns::convert(const ConstTensor& from, const Tensor& to) const {
  convert_in_parallel({machine_, kernels::table(machine_.isa)}, executor_,
                      grid::widened(to.shape, 1),
                      {const_cast<float*>(from.data), from.type, grid::widened(from.strides, 0)},
                      {to.data, to.type, grid::widened(to.strides, 0)});
}

}  // namespace cliffless::slabs
