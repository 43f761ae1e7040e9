#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <span>

#include "addressed_plan.h"
#include "cliffless/rnn.h"

namespace cliffless::binding {

std::unique_ptr<AddressedPlan> make_rnn_plan(const RnnProblem& problem,
                                             std::span<const Layout> layouts, bool is_backward,
                                             Executor& executor);

// Adds RnnCell, RnnDirection, RnnMaskedOutput, RnnProblem and RnnPlan to `module`.
void bind_rnn(nanobind::module_& module);

}  // namespace cliffless::binding
