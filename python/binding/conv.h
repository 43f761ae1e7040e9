#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "addressed_plan.h"
#include "cliffless/conv.h"

namespace cliffless::binding {

std::unique_ptr<AddressedPlan> make_conv_plan(const ConvProblem& problem, ConvPass pass,
                                              const ConvStrides& strides, NumberType type,
                                              Executor& executor);

// Adds ConvAxis, ConvProblem, ConvPass, ConvStrides and ConvPlan to `module`.
void bind_conv(nanobind::module_& module);

}  // namespace cliffless::binding
