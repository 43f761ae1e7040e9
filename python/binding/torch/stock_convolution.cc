#include "torch/stock_convolution.h"

#include <bit>
#include <vector>

namespace cliffless::binding {
namespace {

using Size = std::int64_t;
using Value = StableApi::Value;

// Calls `function` with `leading`, then the six arguments from `first` on, then `trailing`.
// A list goes as its items and its length.
template <class... Leading>
auto with_geometry(void* function, const BoxedArguments& given, std::size_t first,
                   Leading... leading) {
  return [=, &given]<class... Trailing>(Trailing... trailing) {
    using Function =
        StableApi::Status (*)(Leading..., const Size*, Size, const Size*, Size, const Size*, Size,
                              std::int32_t, const Size*, Size, Size, Trailing...);
    const std::vector<Size> stride = given.integers(first);
    const std::vector<Size> padding = given.integers(first + 1);
    const std::vector<Size> dilation = given.integers(first + 2);
    const std::vector<Size> extension = given.integers(first + 4);
    return reinterpret_cast<Function>(function)(
               leading..., stride.data(), std::ssize(stride), padding.data(), std::ssize(padding),
               dilation.data(), std::ssize(dilation), given.integer(first + 3) != 0,
               extension.data(), std::ssize(extension), given.integer(first + 5), trailing...) == 0;
  };
}

bool forward(void* function, const BoxedArguments& given, Value* stack) {
  void* bias = given.tensor(2);
  void* output = nullptr;
  if (!given.tensor(0) || !given.tensor(1) ||
      !with_geometry(function, given, 3, given.tensor(0), given.tensor(1),
                     bias ? &bias : nullptr)(&output)) {
    return false;
  }
  stack[0] = std::bit_cast<Value>(output);
  return true;
}

bool backward(void* function, const BoxedArguments& given, Value* stack) {
  const std::vector<Size> bias_shape = given.integers(3);
  const Size* bias_sizes = bias_shape.data();
  const std::vector<Size> wanted = given.integers(10);
  const std::vector<std::int32_t> mask(wanted.begin(), wanted.end());
  void* grads[3] = {};
  if (!given.tensor(0) || !given.tensor(1) || !given.tensor(2) ||
      !with_geometry(function, given, 4, given.tensor(0), given.tensor(1), given.tensor(2),
                     bias_shape.empty() ? nullptr : &bias_sizes, Size{std::ssize(bias_shape)})(
          mask.data(), Size{std::ssize(mask)}, &grads[0], &grads[1], &grads[2])) {
    return false;
  }
  for (void* grad : grads) *stack++ = std::bit_cast<Value>(grad);
  return true;
}

}  // namespace

StockKernel stock_convolution(const StableApi& api, const std::string& device,
                              const std::string& name) {
  void* const function = find_symbol(api.library, "aoti_torch_" + device + "_" + name);
  if (function == nullptr) return {};
  return std::bind_front(name == "convolution" ? forward : backward, function);
}

}  // namespace cliffless::binding
