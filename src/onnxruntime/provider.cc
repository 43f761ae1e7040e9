// The tables of functions through which ONNX Runtime calls a plugin provider.

#include <algorithm>
#include <atomic>
#include <cctype>
#include <memory>
#include <string>

#include "onnxruntime/claims.h"
#include "onnxruntime/part.h"

namespace cliffless::ort {
namespace {

constexpr const char* kName = "ClifflessExecutionProvider";

// Of this process.
std::atomic<std::int64_t> claimed_nodes = 0;
std::atomic<std::int64_t> compiled_parts = 0;
std::atomic<std::int64_t> part_runs = 0;

// No exception may reach ONNX Runtime.
template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return api->CreateStatus(ORT_EP_FAIL, (std::string("cliffless: ") + error.what()).c_str());
  }
}

struct Kernel : OrtNodeComputeInfo {
  explicit Kernel(Part given) : OrtNodeComputeInfo{kApiVersion}, part(std::move(given)) {
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      ++part_runs;
      return guarded([&] { static_cast<Kernel*>(self)->part.compute(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  Part part;
};

// Empty if it is not set. ONNX Runtime files a provider's options under its name.
std::string option(const OrtSessionOptions* options, const char* name) {
  std::string key = std::string("ep.") + kName + "." + name;
  std::ranges::transform(key, key.begin(), [](unsigned char c) { return std::tolower(c); });
  OrtKeyValuePairs* entries = nullptr;
  check(api->GetSessionOptionsConfigEntries(options, &entries));
  const char* const found = api->GetKeyValue(entries, key.c_str());
  const std::string value = found != nullptr ? found : "";
  api->ReleaseKeyValuePairs(entries);
  return value;
}

struct Provider : OrtEp {
  explicit Provider(const OrtSessionOptions* options)
      : OrtEp{kApiVersion},
        threads(std::atoi(option(options, "threads").c_str())),
        claims_all(option(options, "claim") == "all") {
    if (threads < 1) threads = Machine::current().threads;
    GetName = [](const OrtEp*) noexcept { return kName; };
    GetCapability = [](OrtEp* self, const OrtGraph* graph,
                       OrtEpGraphSupportInfo* support) noexcept {
      return guarded([&] { static_cast<Provider*>(self)->claim(graph, support); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
      return guarded([&] {
        for (std::size_t i = 0; i < count; ++i, ++compiled_parts) {
          kernels[i] =
              new Kernel({graphs[i], Node(fused[i]), static_cast<Provider*>(self)->threads});
          claimed_nodes += std::ssize(nodes_of(graphs[i]));
        }
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
      for (std::size_t i = 0; i < count; ++i) delete static_cast<Kernel*>(kernels[i]);
    };
  }

  void claim(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const {
    const OrtNodeFusionOptions fusion{kApiVersion, /*drop_constant_initializers=*/true};
    for (const Claim& nodes : find_claims(graph, claims_all)) {
      check(api->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(), nodes.size(),
                                                               &fusion));
    }
  }

  int threads;
  bool claims_all;
};

OrtStatus* list_devices(OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                        std::size_t count, OrtEpDevice** ours, std::size_t room,
                        std::size_t* found) noexcept {
  *found = 0;
  for (std::size_t i = 0; i < count && room > 0; ++i) {
    if (api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    *found = 1;
    return api->GetEpApi()->CreateEpDevice(self, devices[i], nullptr, nullptr, ours);
  }
  return nullptr;
}

OrtEpFactory make_factory() {
  OrtEpFactory factory{kApiVersion};
  factory.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  factory.GetVendor = [](const OrtEpFactory*) noexcept { return "cliffless"; };
  factory.GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
  factory.GetVersion = [](const OrtEpFactory*) noexcept { return CLIFFLESS_VERSION; };
  factory.GetSupportedDevices = &list_devices;
  factory.CreateEp =
      [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
         std::size_t, const OrtSessionOptions* options, const OrtLogger*,
         OrtEp** provider) noexcept { return guarded([&] { *provider = new Provider(options); }); };
  factory.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };
  // We need none of these four, but ONNX Runtime calls them without a look.
  factory.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                               OrtAllocator** allocator) noexcept -> OrtStatus* {
    *allocator = nullptr;
    return nullptr;
  };
  factory.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory.CreateDataTransfer = [](OrtEpFactory*,
                                  OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
    *transfer = nullptr;
    return nullptr;
  };
  factory.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace cliffless::ort

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                             const OrtLogger* /*logger*/, OrtEpFactory** factories,
                             std::size_t room, std::size_t* count) {
  using namespace cliffless::ort;
  static OrtEpFactory factory = make_factory();
  api = base->GetApi(kApiVersion);
  *count = room > 0 ? 1 : 0;
  if (room > 0) factories[0] = &factory;
  return nullptr;
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) { return nullptr; }

// The nodes claimed, the parts that they make, and the runs of those.
void cliffless_provider_counts(std::int64_t* counts) {
  using namespace cliffless::ort;
  counts[0] = claimed_nodes;
  counts[1] = compiled_parts;
  counts[2] = part_runs;
}
}
#pragma GCC visibility pop
