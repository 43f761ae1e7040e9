#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "addressed_plan.h"

namespace cliffless::binding {

// For each place, an index into a list of tensors, or nothing for an absent tensor.
using Slots = std::vector<std::optional<std::size_t>>;

// All that a planned call does: it makes its results, and runs some plans.
class Launch {
 public:
  // A plan and its tensors, which are counted through the operands and then the results.
  using Step = std::pair<std::shared_ptr<const AddressedPlan>, Slots>;

  struct Result {
    std::vector<Index> shape;
    std::vector<Index> strides;
    std::string dtype;        // Such as "float32".
    nanobind::object layout;  // The same as a Python tuple.
  };

  // Each of `results` is None, or the arguments of `empty`: a shape, strides and a torch.dtype.
  Launch(nanobind::callable empty, const nanobind::iterable& results, std::vector<Step> steps);

  const std::vector<std::optional<Result>>& results() const { return results_; }

  // On the addresses of the operands and then the results. Needs no GIL.
  void run(std::span<const Address> addresses, double momentum) const;

  // On Python's tensors. Returns the one result, or a tuple of several.
  nanobind::object call(const nanobind::tuple& operands, double momentum) const;

 private:
  nanobind::callable empty_;
  std::vector<std::optional<Result>> results_;
  std::vector<Step> steps_;
};

}  // namespace cliffless::binding
