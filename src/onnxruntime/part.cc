#include "onnxruntime/part.h"

#include <algorithm>

#include "graph/place.h"
#include "onnxruntime/builder.h"

namespace cliffless::ort {
namespace {

// The session's own threads.
class SessionExecutor final : public Executor {
 public:
  SessionExecutor(const OrtKernelContext* context, int threads)
      : context_(context), threads_(threads) {}

  int threads() const override { return threads_; }

  void run(int workers, Work work, void* context) override {
    std::pair job{work, context};
    const auto run_one = [](void* data, std::size_t worker) {
      const auto& [function, argument] = *static_cast<decltype(job)*>(data);
      function(argument, static_cast<int>(worker));
    };
    check(api->KernelContext_ParallelFor(context_, run_one, static_cast<std::size_t>(workers), 0,
                                         &job));
  }

 private:
  const OrtKernelContext* context_;
  int threads_;
};

Dims contiguous(const Dims& shape) {
  return graph::dense_strides(shape, graph::row_major(shape.size()));
}

}  // namespace

Part::Part(const OrtGraph* graph, const Node& fused, int threads)
    : runner_(build(graph, fused)), threads_(threads) {}

Graph Part::build(const OrtGraph* graph, const Node& fused) {
  Builder builder(/*copies_constants=*/true);
  for (const Node& node : nodes_of(graph)) translate(node, builder);
  for (const Edge& output : fused.outputs) builder.graph.output(builder.take(output));
  for (const Edge& input : builder.inputs) {
    const auto place = std::ranges::find(fused.inputs, input.name(), &Edge::name);
    if (place == fused.inputs.end()) throw Error("the fused node lacks " + input.name());
    input_places_.push_back(static_cast<std::size_t>(place - fused.inputs.begin()));
  }
  return std::move(builder.graph);
}

void Part::compute(OrtKernelContext* context) const {
  std::vector<ConstTensor> inputs;
  for (const std::size_t place : input_places_) {
    const OrtValue* value = nullptr;
    const void* data = nullptr;
    check(api->KernelContext_GetInput(context, place, &value));
    check(api->GetTensorData(value, &data));
    const Dims shape = to_dims(shape_of(value));
    inputs.push_back({static_cast<const float*>(data), shape, contiguous(shape)});
  }
  const auto allocate = [&](std::size_t index, const Dims& shape) {
    OrtValue* value = nullptr;
    void* data = nullptr;
    check(api->KernelContext_GetOutput(context, index, shape.begin(), shape.size(), &value));
    check(api->GetTensorMutableData(value, &data));
    return Tensor{static_cast<float*>(data), shape, contiguous(shape)};
  };
  SessionExecutor executor(context, threads_);
  runner_.run(inputs, allocate, &executor);
}

}  // namespace cliffless::ort
