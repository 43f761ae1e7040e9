#include "torch/stable_api.h"

#include <dlfcn.h>

#include <stdexcept>

namespace cliffless::binding {

void* find_symbol(const std::string& library, const std::string& name) {
  void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) throw std::runtime_error(library + " is not loaded");
  void* const symbol = dlsym(handle, name.c_str());
  dlclose(handle);
  return symbol;
}

std::optional<StableApi> StableApi::find(const std::string& library) {
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(find_symbol(library, name));
    return function != nullptr;
  };
  StableApi api{.library = library};
  std::int32_t (*cpu)() = nullptr;
  if (!(find(cpu, "aoti_torch_device_type_cpu") &&
        find(api.new_library, "aoti_torch_library_init_impl") &&
        find(api.add_kernel, "torch_library_impl") &&
        find(api.delete_library, "aoti_torch_delete_library_object") &&
        find(api.is_defined, "aoti_torch_is_defined") && find(api.dtype, "aoti_torch_get_dtype") &&
        find(api.rank, "aoti_torch_get_dim") && find(api.shape, "aoti_torch_get_sizes") &&
        find(api.strides, "aoti_torch_get_strides") &&
        find(api.data, "torch_get_mutable_data_ptr") &&
        find(api.new_tensor, "aoti_torch_empty_strided") &&
        find(api.new_undefined_tensor, "aoti_torch_new_uninitialized_tensor") &&
        find(api.delete_tensor, "aoti_torch_delete_tensor_object") &&
        find(api.list_size, "torch_list_size") && find(api.list_item, "torch_list_get_item") &&
        find(api.delete_list, "torch_delete_list") && find(api.text, "torch_string_c_str") &&
        find(api.delete_text, "torch_delete_string"))) {
    return std::nullopt;
  }
  api.cpu = cpu();
  if (!find(api.delete_optional, "torch_delete_stable_ivalue")) {  // Before 2.13, a plain delete.
    api.delete_optional = [](Value* box) {
      delete box;
      return Status{0};
    };
  }
  return api;
}

std::int32_t StableApi::dtype_code(const std::string& name) const {
  void* const getter = find_symbol(library, "aoti_torch_dtype_" + name);
  if (getter == nullptr) throw std::runtime_error("PyTorch's C interface has no type " + name);
  return reinterpret_cast<std::int32_t (*)()>(getter)();
}

void StableApi::check(Status status) {
  if (status != 0) throw std::runtime_error("cliffless: a call of PyTorch's C interface failed");
}

}  // namespace cliffless::binding
