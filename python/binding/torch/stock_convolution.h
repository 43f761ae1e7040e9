#pragma once

#include <functional>
#include <string>

#include "torch/boxed_arguments.h"

namespace cliffless::binding {

// Runs PyTorch's own kernel, without Python. False if that failed; Python can then raise its error.
using StockKernel = std::function<bool(const BoxedArguments&, StableApi::Value* stack)>;

// For `name` "convolution" or "convolution_backward", on a `device` such as "cuda". Empty if this
// PyTorch's C interface lacks it.
StockKernel stock_convolution(const StableApi& api, const std::string& device,
                              const std::string& name);

}  // namespace cliffless::binding
