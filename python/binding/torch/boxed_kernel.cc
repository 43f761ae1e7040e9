#include "torch/boxed_kernel.h"

#include <array>
#include <bit>
#include <stdexcept>
#include <utility>

#include "gil.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using Value = StableApi::Value;

constexpr std::size_t kMostKernels = 96;
constexpr std::size_t kMostResults = 4;

std::array<const BoxedKernel*, kMostKernels> kernels;
std::size_t kernel_count = 0;
std::atomic<bool> is_observed = false;
std::atomic<int> running = 0;

// PyTorch passes a kernel no context, so each has a function of its own.
template <std::size_t... kIndex>
constexpr auto make_functions(std::index_sequence<kIndex...> /*indices*/) {
  return std::array<StableApi::Kernel, kMostKernels>{
      [](Value* stack, std::uint64_t /*arguments*/, std::uint64_t results) {
        kernels[kIndex]->call(stack, results);
      }...};
}
constexpr auto kFunctions = make_functions(std::make_index_sequence<kMostKernels>());

struct Running {
  Running() { ++running; }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { --running; }
};

}  // namespace

BoxedKernel* BoxedKernel::make(std::shared_ptr<const BoxedRoute> route, std::string name,
                               const std::vector<std::string>& types,
                               std::shared_ptr<PlanCache> cache, nb::callable answer) {
  if (kernel_count == kMostKernels || types.size() > BoxedArguments::kMost) {
    throw std::invalid_argument("there is no room for a boxed kernel for " + name);
  }
  std::unique_ptr<BoxedKernel> kernel(new BoxedKernel);
  for (const std::string& type : types) kernel->types_.push_back(ArgumentType::parse(type));
  kernel->route_ = std::move(route);
  kernel->name_ = std::move(name);
  kernel->cache_ = std::move(cache);
  kernel->answer_ = std::move(answer);
  kernel->function_ = kFunctions[kernel_count];
  kernels[kernel_count++] = kernel.get();
  return kernel.release();
}

void BoxedKernel::pass_through(const std::string& device) {
  stock_ = stock_convolution(route_->api(), device, name_);
}

void BoxedKernel::install(const std::string& key) {
  if (library_ != nullptr) return;
  const StableApi& api = route_->api();
  StableApi::check(api.new_library("aten", key.c_str(), "cliffless", 0, &library_));
  StableApi::check(api.add_kernel(library_, name_.c_str(), function_, StableApi::kVersion));
}

void BoxedKernel::remove() {
  if (library_ != nullptr)
    StableApi::check(route_->api().delete_library(std::exchange(library_, {})));
}

void BoxedKernel::set_observed(bool observed) { is_observed = observed; }

bool BoxedKernel::is_any_running() { return running > 0; }

void BoxedKernel::call(Value* stack, std::size_t results) const {
  const Running guard;
  BoxedArguments arguments(route_->api(), types_, stack);
  const bool is_on = is_on_;
  CallKey key = cache_->start_key();
  std::shared_ptr<const CacheEntry> entry;
  if (is_on) {
    arguments.describe(key, cache_->momentum_at());
    entry = cache_->find(key);
    if (entry && entry->shortcut && !is_observed && take(*entry->shortcut, arguments, stack))
      return;
  }
  if (stock_ && (!is_on || (entry && entry->value.is_none())) && stock_(arguments, stack)) return;

  const bool is_python_thread = PyGILState_GetThisThreadState() != nullptr;
  const WithGil locked;
  try {
    const nb::tuple objects = arguments.to_python(route_->wrap());
    if (is_on && !entry) entry = cache_->plan(key, objects);
    route_->to_stack(answer_(entry ? entry->value : nb::none(), objects), stack, results);
  } catch (nb::python_error& error) {
    route_->rethrow(error, is_python_thread);
  }
}

bool BoxedKernel::take(const Shortcut& shortcut, BoxedArguments& arguments, Value* stack) const {
  const StableApi& api = route_->api();
  std::array<Address, BoxedArguments::kMost + kMostResults> addresses{};
  std::size_t count = 0;
  const auto add_address = [&](void* tensor) {
    void* data = nullptr;
    if (tensor != nullptr && api.data(tensor, &data) != 0) return false;
    addresses.at(count++) = std::bit_cast<Address>(data);
    return true;
  };
  for (const std::optional<std::size_t> place : shortcut.places) {
    if (!add_address(place ? arguments.tensor(*place) : nullptr)) return false;
  }

  if (shortcut.is_in_place) {
    addresses.at(count) = addresses[0];
    shortcut.launch->run({addresses.data(), count + 1}, 0);
    ++shortcut.tally->count;
    stack[0] = std::bit_cast<Value>(arguments.release_tensor(0));
    return true;
  }

  const auto delete_tensor = [&](void* tensor) { api.delete_tensor(tensor); };
  std::array<std::optional<std::unique_ptr<void, decltype(delete_tensor)>>, kMostResults> made;
  const auto& results = shortcut.launch->results();
  for (std::size_t index = 0; index < results.size(); ++index) {
    const std::optional<Launch::Result>& result = results[index];
    void* tensor = nullptr;
    const StableApi::Status status =
        result
            ? api.new_tensor(std::ssize(result->shape), result->shape.data(),
                             result->strides.data(), shortcut.dtypes[index], api.cpu, -1, &tensor)
            : api.new_undefined_tensor(&tensor);
    if (status != 0) return false;
    made.at(index).emplace(tensor, delete_tensor);
    if (!add_address(result ? tensor : nullptr)) return false;
  }

  const std::optional<std::size_t> momentum_at = cache_->momentum_at();
  shortcut.launch->run({addresses.data(), count}, momentum_at ? arguments.real(*momentum_at) : 0);
  ++shortcut.tally->count;
  for (std::size_t index = 0; index < results.size(); ++index) {
    stack[index] = std::bit_cast<Value>(made[index]->release());
  }
  return true;
}

}  // namespace cliffless::binding
