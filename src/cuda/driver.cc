#include "cuda/driver.h"

#include <dlfcn.h>

#include <bit>
#include <cstring>
#include <stdexcept>

namespace cliffless::cuda {
namespace {

void* symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("libcuda.so.1 cannot be loaded");
  void* const found = dlsym(library, name);
  if (found == nullptr) throw std::runtime_error(std::string("the driver lacks ") + name);
  return found;
}

template <class... Arguments>
class Function {
 public:
  explicit Function(const char* name)
      : name_(name), address_(reinterpret_cast<int (*)(Arguments...)>(symbol(name))) {}

  int unchecked(Arguments... arguments) const { return address_(arguments...); }

  void operator()(Arguments... arguments) const {
    const int status = address_(arguments...);
    if (status == 0) return;
    const char* error = nullptr;
    Function<int, const char**>("cuGetErrorName").unchecked(status, &error);
    throw std::runtime_error(std::string(name_) + " failed: " + (error ? error : "unknown error"));
  }

 private:
  const char* name_;
  int (*address_)(Arguments...);
};

struct Driver {
  Driver() { Function<unsigned>("cuInit")(0); }

  Function<int*> version{"cuDriverGetVersion"};
  Function<int*, int> device{"cuDeviceGet"};
  Function<void**, int> primary_context{"cuDevicePrimaryCtxRetain"};
  Function<void*> push{"cuCtxPushCurrent_v2"};
  Function<void**> pop{"cuCtxPopCurrent_v2"};
  Function<void**, const void*> load{"cuModuleLoadData"};
  Function<void**, void*, const char*> function{"cuModuleGetFunction"};
  // The grid, the block, shared bytes, the stream, the arguments, and options.
  Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
           void**, void**>
      launch{"cuLaunchKernel"};
};

const Driver& driver() {
  static const Driver kDriver;
  return kDriver;
}

// Autograd's threads may have no context, and any thread may have another device's.
class InContext {
 public:
  explicit InContext(void* context) { driver().push(context); }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    void* context = nullptr;
    driver().pop.unchecked(&context);
  }
};

constexpr std::size_t pointer_bytes(const DepthwiseArguments&) {
  return offsetof(DepthwiseArguments, axes);
}

constexpr std::size_t pointer_bytes(const RecurrentArguments&) {
  return offsetof(RecurrentArguments, steps);
}

}  // namespace

int driver_version() {
  int version = 0;
  driver().version(&version);
  return version;
}

Kernel::Kernel(const std::string& cubin, int device) {
  int handle = 0;
  driver().device(&handle, device);
  driver().primary_context(&context_, handle);
  const InContext current(context_);
  void* module = nullptr;
  driver().load(&module, cubin.c_str());
  driver().function(&function_, module, "cliffless_kernel");
}

void Kernel::launch(const LaunchPlan& plan, std::span<const std::uintptr_t> addresses,
                    std::uintptr_t stream, int step) const {
  const auto run = [&](auto arguments) {
    if (addresses.size_bytes() != pointer_bytes(arguments)) {
      throw std::runtime_error(plan.file + " was given the wrong number of tensors");
    }
    std::memcpy(static_cast<void*>(&arguments), addresses.data(), addresses.size_bytes());
    void* parameters[] = {&arguments, &step};
    const InContext current(context_);
    driver().launch(function_, plan.blocks, 1, 1, plan.threads, 1, 1, 0,
                    std::bit_cast<void*>(stream), parameters, nullptr);
  };
  std::visit(run, plan.arguments);
}

}  // namespace cliffless::cuda
