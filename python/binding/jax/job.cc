#include "jax/job.h"

#include <functional>
#include <mutex>
#include <numeric>
#include <string>
#include <unordered_map>

#include "conv.h"
#include "rnn.h"

namespace cliffless::binding {
namespace {

// More than the distinct passes of any one model.
constexpr std::size_t kMostJobs = 2048;

enum class Kind : std::uint8_t { kConv, kRnn };

class Reader {
 public:
  explicit Reader(std::span<const std::int64_t> numbers) : rest_(numbers) {}

  template <class T = Index>
  T next() {
    if (rest_.empty()) throw Error("the description of a call ends early");
    const std::int64_t number = rest_.front();
    rest_ = rest_.subspan(1);
    return static_cast<T>(number);
  }

  Dims dims() {
    Dims dims;
    for (Index left = next(); left > 0; --left) dims.push_back(next());
    return dims;
  }

 private:
  std::span<const std::int64_t> rest_;
};

std::unique_ptr<AddressedPlan> read_conv(Reader& in, std::span<const Layout> layouts,
                                         Executor& executor) {
  const auto pass = in.next<ConvPass>();
  ConvProblem problem{in.next(), in.next(), in.next(), in.next(), {}};
  for (Index left = in.next(); left > 0; --left) {
    problem.axes.push_back({in.next(), in.next(), in.next(), in.next(), in.next(), in.next()});
  }
  if (layouts.size() != 4) throw Error("a convolution has four slots");
  const ConvStrides strides{layouts[0].strides, layouts[1].strides, layouts[3].strides};
  return make_conv_plan(problem, pass, strides, layouts[0].type, executor);
}

std::unique_ptr<AddressedPlan> read_rnn(Reader& in, std::span<const Layout> layouts,
                                        Executor& executor) {
  const bool is_backward = in.next<bool>();
  const RnnProblem problem{.cell = in.next<RnnCell>(),
                           .steps = in.next(),
                           .batch = in.next(),
                           .input_size = in.next(),
                           .hidden = in.next(),
                           .direction = in.next<RnnDirection>(),
                           .masked_output = in.next<RnnMaskedOutput>(),
                           .update_gate_first = in.next<bool>(),
                           .gate_activation = in.next<RnnActivation>(),
                           .activation = in.next<RnnActivation>()};
  return make_rnn_plan(problem, layouts, is_backward, executor);
}

}  // namespace

Job::Job(std::span<const std::int64_t> numbers, Executor& executor) {
  Reader in(numbers);
  for (Index left = in.next(); left > 0; --left) {
    buffer_of_slot_.push_back(in.next());
    layouts_.push_back({in.dims(), in.dims(), in.next<NumberType>()});
  }
  plan_ = in.next<Kind>() == Kind::kConv ? read_conv(in, layouts_, executor)
                                         : read_rnn(in, layouts_, executor);
}

std::shared_ptr<const Job> Job::find(std::span<const std::int64_t> numbers, Executor& executor) {
  struct Cache {
    std::mutex mutex;
    std::unordered_map<std::string, std::shared_ptr<const Job>> jobs;
  };
  static Cache& cache = *new Cache;  // XLA's threads may outlive static objects.

  std::string key(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  key += std::to_string(executor.threads());
  const std::scoped_lock lock(cache.mutex);
  if (const auto found = cache.jobs.find(key); found != cache.jobs.end()) return found->second;
  if (cache.jobs.size() == kMostJobs) cache.jobs.clear();
  return cache.jobs.emplace(key, std::make_shared<const Job>(numbers, executor)).first->second;
}

void Job::run(std::span<const Buffer> buffers) const {
  std::vector<Address> addresses(layouts_.size());
  for (std::size_t slot = 0; slot < layouts_.size(); ++slot) {
    if (buffer_of_slot_[slot] < 0) continue;
    const auto index = static_cast<std::size_t>(buffer_of_slot_[slot]);
    const Dims& shape = layouts_[slot].shape;
    const Index elements = std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies());
    if (index >= buffers.size() || buffers[index].elements != elements) {
      throw Error("XLA passed other arrays than the call was made for");
    }
    addresses[slot] = buffers[index].address;
  }
  plan_->run(addresses, 0);
}

}  // namespace cliffless::binding
