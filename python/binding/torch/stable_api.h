#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace cliffless::binding {

// Null unless `library`, a shared object that is loaded, or one that it depends on, exports `name`.
void* find_symbol(const std::string& library, const std::string& name);

// What boxed kernels need of PyTorch's stable C interface (torch/csrc/stable/c/shim.h). It is
// looked up at run time, so that one build serves every release and links none.
struct StableApi {
  using Status = std::int32_t;  // Zero is success.
  using Value = std::uint64_t;  // A StableIValue: a number, or an owning pointer.
  using Kernel = void (*)(Value* stack, std::uint64_t arguments, std::uint64_t results);

  // The release whose conventions we follow, 2.10, in the form of TORCH_ABI_VERSION.
  static constexpr std::uint64_t kVersion = std::uint64_t{2} << 56 | std::uint64_t{10} << 48;

  // Empty if a function is missing.
  static std::optional<StableApi> find(const std::string& library);

  std::string library;
  std::int32_t cpu = 0;  // As a device type.

  Status (*new_library)(const char* space, const char* key, const char* file, std::uint32_t line,
                        void** library);
  Status (*add_kernel)(void* library, const char* name, Kernel kernel, std::uint64_t version);
  Status (*delete_library)(void* library);

  Status (*is_defined)(void* tensor, bool* result);
  Status (*dtype)(void* tensor, std::int32_t* result);
  Status (*rank)(void* tensor, std::int64_t* result);
  Status (*shape)(void* tensor, std::int64_t** result);
  Status (*strides)(void* tensor, std::int64_t** result);
  Status (*data)(void* tensor, void** result);
  Status (*new_tensor)(std::int64_t rank, const std::int64_t* shape, const std::int64_t* strides,
                       std::int32_t dtype, std::int32_t device_type, std::int32_t device_index,
                       void** result);
  Status (*new_undefined_tensor)(void** result);
  Status (*delete_tensor)(void* tensor);

  Status (*list_size)(void* list, std::size_t* result);
  Status (*list_item)(void* list, std::size_t index, Value* result);
  Status (*delete_list)(void* list);
  Status (*text)(void* string, const char** result);
  Status (*delete_text)(void* string);
  Status (*delete_optional)(Value* box);

  // PyTorch's number for a type such as "float32".
  std::int32_t dtype_code(const std::string& name) const;

  // Throws for a failure.
  static void check(Status status);
};

}  // namespace cliffless::binding
