#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "cliffless/executor.h"
#include "cliffless/machine.h"

namespace cliffless::slabs {

// Whole float32 copies of the short tensors of one call. They suit tensors that are small beside
// the call's work, such as a norm's vectors. Any other tensor is left as it is.
class StandIns {
 public:
  StandIns(std::string_view operation, const Machine& machine, Executor* executor)
      : operation_(operation), machine_(machine), executor_(executor) {}

  // Each puts a stand-in in the place of its tensor.
  void replace(ConstTensor& operand);
  void replace(Tensor& result, bool is_read_too = false);

  // Rounds the results into the tensors that they stand for.
  void finish() const;

 private:
  bool needs_one(const ConstTensor& tensor) const;
  Tensor make(const ConstTensor& tensor);
  void convert(const ConstTensor& from, const Tensor& to) const;

  std::string_view operation_;
  Machine machine_;
  Executor* executor_;
  std::vector<std::unique_ptr<float[]>> memory_;
  std::vector<std::pair<Tensor, Tensor>> results_;  // Each stand-in, and its tensor.
};

}  // namespace cliffless::slabs
