// A libcuda.so.1 that runs kernels on the CPU. A "cubin" is the path of a shared object.
//
// Each thread is a fiber. A warp runs as far ahead as it can, which is the schedule that a missing
// barrier survives least.

#include <dlfcn.h>
#include <ucontext.h>

#include <cstdint>
#include <vector>

#include "shim.h"

namespace {

constexpr int kInvalidImage = 200;
constexpr int kInvalidContext = 201;
constexpr int kLaunchFailed = 719;
constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = 32 << 10;

enum class Waits : std::uint8_t { kNot, kForWarp, kForBlock, kForever };

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(kStackBytes);
  Waits waits;
  float offered[2];  // By turns, so that a lane may go on to its next shuffle.
  int shuffles;
};

std::vector<Fiber> fibers(1024);
ucontext_t scheduler;
void (*kernel)(void**);
void** kernel_parameters;
thread_local int contexts = 0;

void wait(Waits reason) {
  fibers[threadIdx.x].waits = reason;
  swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void run_fiber() {
  kernel(kernel_parameters);
  wait(Waits::kForever);
}

// Lets the threads go on, if they all wait for this reason.
bool release(unsigned begin, unsigned end, Waits reason) {
  for (unsigned thread = begin; thread < end; ++thread) {
    if (fibers[thread].waits != reason) return false;
  }
  for (unsigned thread = begin; thread < end; ++thread) fibers[thread].waits = Waits::kNot;
  return true;
}

}  // namespace

extern "C" {

ThreadNumber threadIdx;
ThreadNumber blockIdx;
int mock_is_reversed = 0;
int mock_launches = 0;

static unsigned in_order(unsigned index, unsigned count) {
  return mock_is_reversed != 0 ? count - 1 - index : index;
}

// False if some threads wait for others that never come.
static bool run_block(unsigned threads) {
  for (unsigned thread = 0; thread < threads; ++thread) {
    Fiber& fiber = fibers[thread];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = kStackBytes};
    makecontext(&fiber.context, run_fiber, 0);
    fiber.waits = Waits::kNot;
    fiber.shuffles = 0;
  }
  const unsigned warps = (threads + kWarp - 1) / kWarp;
  do {
    for (unsigned warp = 0; warp < warps; ++warp) {
      const unsigned begin = in_order(warp, warps) * kWarp;
      const unsigned lanes = threads - begin < kWarp ? threads - begin : kWarp;
      do {
        for (unsigned lane = 0; lane < lanes; ++lane) {
          threadIdx.x = begin + in_order(lane, lanes);
          Fiber& fiber = fibers[threadIdx.x];
          if (fiber.waits == Waits::kNot) swapcontext(&scheduler, &fiber.context);
        }
      } while (lanes == kWarp && release(begin, begin + kWarp, Waits::kForWarp));
    }
  } while (release(0, threads, Waits::kForBlock));
  return release(0, threads, Waits::kForever);
}

void __syncthreads() { wait(Waits::kForBlock); }

float __shfl_xor_sync(unsigned /*lanes*/, float value, int distance) {
  const int turn = fibers[threadIdx.x].shuffles++ % 2;
  fibers[threadIdx.x].offered[turn] = value;
  wait(Waits::kForWarp);
  return fibers[threadIdx.x ^ distance].offered[turn];
}

int cuInit(unsigned /*flags*/) { return 0; }

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == kInvalidImage ? "CUDA_ERROR_INVALID_IMAGE" : "CUDA_ERROR_LAUNCH_FAILED";
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &scheduler;
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  if (context != &scheduler) return kInvalidContext;
  ++contexts;
  return 0;
}

int cuCtxPopCurrent_v2(void** /*context*/) { return contexts-- > 0 ? 0 : kInvalidContext; }

int cuModuleLoadData(void** module, const void* image) {
  if (contexts != 1) return kInvalidContext;
  *module = dlopen(static_cast<const char*>(image), RTLD_NOW);
  return *module != nullptr ? 0 : kInvalidImage;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = dlsym(module, "run_thread");
  return dlsym(module, name) != nullptr ? 0 : kInvalidImage;
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* /*stream*/, void** parameters, void** /*options*/) {
  if (contexts != 1) return kInvalidContext;
  if (blocks == 0 || threads == 0 || threads > fibers.size() ||
      grid_y * grid_z * block_y * block_z != 1 || shared_bytes != 0) {
    return kLaunchFailed;
  }
  ++mock_launches;
  kernel = reinterpret_cast<void (*)(void**)>(function);
  kernel_parameters = parameters;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = in_order(block, blocks);
    if (!run_block(threads)) return kLaunchFailed;
  }
  return 0;
}

}  // extern "C"
