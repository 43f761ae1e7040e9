#include "base/call.h"

#include <cmath>
#include <cstdio>

#include "base/arithmetic.h"
#include "base/settings.h"

namespace cliffless {

void check_machine(std::string_view operation, const Machine& machine) {
  if (machine.threads < 1 || machine.l1_bytes < 1 || machine.l2_bytes < 1 || machine.l3_bytes < 1) {
    fail(operation, ": a machine needs threads and caches, but this one has ", machine.threads,
         " threads and caches of ", machine.l1_bytes, ", ", machine.l2_bytes, " and ",
         machine.l3_bytes, " bytes");
  }
}

void check_resources(std::string_view operation, const Resources& resources,
                     std::size_t workspace_bytes, Isa isa) {
  if (resources.workspace.size() < workspace_bytes) {
    fail(operation, ": the workspace has ", resources.workspace.size(),
         " bytes, but the plan needs ", workspace_bytes);
  }
  if (!is_supported(isa)) {
    fail(operation, ": the plan is for ", to_string(isa), ", which this processor lacks");
  }
}

void check_strides(std::string_view operation, std::string_view name, const Dims& shape,
                   const Dims& strides, bool is_written) {
  if (strides.size() != shape.size()) {
    fail(operation, ": ", name, " is ", shape, ", but has ", strides.size(), " strides (", strides,
         ")");
  }
  double reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    // The stride of an axis with one element means nothing, and often holds anything.
    if (shape[axis] <= 1) continue;
    reach += std::abs(real(strides[axis])) * real(shape[axis]);
    if (is_written && shape[0] > 0 && strides[axis] == 0) {
      fail(operation, ": ", name, " is written, so its strides (", strides, ") must not be zero");
    }
  }
  if (reach > 0x1p60) fail(operation, ": ", name, "'s strides (", strides, ") overflow");
}

CallLog::CallLog() : is_on_(Settings::get().verbose) {
  if (is_on_) start_ = std::chrono::steady_clock::now();
}

void CallLog::write(const std::string& problem, std::string_view pass,
                    const std::string& plan) const {
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start_;
  const std::string line =
      text("cliffless: ", problem, " | ", pass, " | ", plan, " | ", time.count(), " ms\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace cliffless
