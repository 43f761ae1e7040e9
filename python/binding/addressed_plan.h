#pragma once

#include <span>
#include <string>

#include "layout.h"

namespace cliffless::binding {

// A plan that knows its tensors' layouts and its threads, so that a call passes addresses alone.
// The caller vouches that each address is 0, for absent, or holds a tensor of the planned layout.
class AddressedPlan {
 public:
  virtual ~AddressedPlan() = default;

  virtual std::string describe() const = 0;

  // Needs no GIL. The addresses come in the order that _native/*.pyi gives for each plan.
  // `momentum` is a batch norm's, which may change at every call.
  virtual void run(std::span<const Address> addresses, double momentum) const = 0;

 protected:
  static void require_count(std::span<const Address> addresses, std::size_t count) {
    if (addresses.size() == count) return;
    throw Error("the plan takes " + std::to_string(count) + " addresses, not " +
                std::to_string(addresses.size()));
  }
};

}  // namespace cliffless::binding
