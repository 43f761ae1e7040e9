#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "torch/plan_cache.h"
#include "torch/stable_api.h"

namespace cliffless::binding {

// The type of one argument of an operator.
struct ArgumentType {
  enum class Item : std::uint8_t { kTensor, kInteger, kReal, kBool, kText };

  // From a schema's spelling, such as "Optional[List[int]]". Throws for one that we cannot read.
  static ArgumentType parse(std::string_view spelling);

  Item item = Item::kTensor;
  bool is_list = false;
  bool is_optional = false;
};

// Takes over the arguments that PyTorch hands a boxed kernel, which must free them.
class BoxedArguments {
 public:
  static constexpr std::size_t kMost = 16;

  BoxedArguments(const StableApi& api, std::span<const ArgumentType> types,
                 const StableApi::Value* stack);
  BoxedArguments(const BoxedArguments&) = delete;
  BoxedArguments& operator=(const BoxedArguments&) = delete;
  ~BoxedArguments();

  void describe(CallKey& key, std::optional<std::size_t> left_out) const;

  void* tensor(std::size_t index) const;  // Null if absent.
  double real(std::size_t index) const;
  std::int64_t integer(std::size_t index) const;
  std::vector<std::int64_t> integers(std::size_t index) const;  // Empty if absent.
  void* release_tensor(std::size_t index);                      // The caller must then free it.

  // Gives the tensors away to `wrap`, which is as in BoxedRoute.
  nanobind::tuple to_python(nanobind::handle wrap);

 private:
  const char* text(std::size_t index) const;
  template <class Visit>
  void for_each_item(std::size_t index, const Visit& visit) const;

  const StableApi& api_;
  std::span<const ArgumentType> types_;
  std::array<std::optional<StableApi::Value>, kMost> values_;
};

}  // namespace cliffless::binding
