// Finds or makes the plan for a run.

#include <list>
#include <mutex>

#include "base/call.h"
#include "base/hidden.h"
#include "cpu/slabs/stand_ins.h"
#include "graph/constants.h"
#include "graph/lowering.h"
#include "graph/rewrite.h"

namespace cliffless {
namespace {

// Enough for a few batch sizes in turn. Plans share their packed weights, and hold little else.
constexpr std::size_t kKeptPlans = 8;

struct Plan {
  std::vector<Dims> input_shapes;
  std::vector<Dims> output_shapes;
  graph::Boundary boundary;
  int threads;
  graph::Program program;
};

void check_layout(const char* name, const ConstTensor& tensor, bool is_written) {
  if (graph::elements_of(tensor.shape) == 0 && tensor.strides.size() == tensor.shape.size()) return;
  check_strides("graph", name, tensor.shape, tensor.strides, is_written);
  if (tensor.data == nullptr) fail("graph: ", name, " has no data");
}

Graph with_float32_constants(const Graph& given, const Machine& machine) {
  Graph graph;
  for (Graph::Node node : given.nodes()) {
    auto* const constant = std::get_if<op::Constant>(&node.op);
    if (constant != nullptr && constant->tensor.type != NumberType::kFloat32) {
      ThreadPool alone(1);  // A framework's threads are not yet at hand.
      const auto owner = std::make_shared<slabs::StandIns>("graph", machine, &alone);
      owner->replace(constant->tensor);
      constant->owner = owner;
    }
    graph.add(std::move(node.op), std::move(node.operands));
  }
  for (const Graph::Value value : given.outputs()) graph.output(value);
  return graph;
}

}  // namespace

struct CLIFFLESS_HIDDEN GraphRunner::State {
  State(Graph given, const ConvOptions& options)
      : graph(std::move(given)), options{options.machine, options.algorithm} {}

  graph::Context context_for(Executor* executor) {
    graph::Context context{options, executor, &packed};
    context.options.machine.threads = executor->threads();
    return context;
  }

  std::vector<Dims> output_shapes(const std::vector<Dims>& shapes, Executor* executor) {
    const std::lock_guard lock(mutex);
    for (const auto& plan : plans) {
      if (plan->input_shapes == shapes) return plan->output_shapes;
    }
    if (!first_shapes) {
      const graph::ShapedGraph given(graph, shapes);
      graph = graph::fold_constants(graph::rewrite(given, shapes), context_for(executor));
      first_shapes = shapes;
    }
    for (std::size_t i = 0; i < std::min(shapes.size(), first_shapes->size()); ++i) {
      if (shapes[i].size() == (*first_shapes)[i].size()) continue;
      fail("graph: input ", i, " is ", shapes[i], ", but had ", (*first_shapes)[i].size(), " axes");
    }
    const graph::ShapedGraph shaped(graph, shapes);
    std::vector<Dims> outputs;
    for (const Graph::Value value : graph.outputs()) outputs.push_back(shaped.shape(value));
    return outputs;
  }

  std::shared_ptr<const Plan> plan_for(const std::vector<Dims>& shapes,
                                       const std::vector<Dims>& outputs,
                                       const graph::Boundary& boundary, Executor* executor) {
    const std::lock_guard lock(mutex);
    const int threads = executor->threads();
    const auto found = std::ranges::find_if(plans, [&](const auto& plan) {
      return plan->threads == threads && plan->input_shapes == shapes && plan->boundary == boundary;
    });
    if (found != plans.end()) {
      plans.splice(plans.begin(), plans, found);
      return plans.front();
    }
    plans.push_front(std::make_shared<const Plan>(
        Plan{shapes, outputs, boundary, threads,
             graph::lower({graph, shapes}, boundary, context_for(executor))}));
    if (plans.size() > kKeptPlans) plans.pop_back();
    std::erase_if(packed, [](const auto& entry) { return entry.second.expired(); });
    return plans.front();
  }

  std::mutex mutex;  // Guards all that follows.
  Graph graph;       // Rewritten and folded, once there are first shapes.
  ConvOptions options;
  std::optional<std::vector<Dims>> first_shapes;
  graph::PackedWeights packed;
  std::list<std::shared_ptr<const Plan>> plans;  // The latest first.
  std::shared_ptr<graph::ArenaPool> arenas = graph::shared_arena_pool();
};

GraphRunner::GraphRunner(Graph graph, const ConvOptions& options)
    : state_(std::make_shared<State>(std::move(graph), options)) {
  check_machine("graph", options.machine);
  check_resources("graph", {}, 0, options.machine.isa);
  state_->graph = with_float32_constants(state_->graph, options.machine);
}

void GraphRunner::run(std::span<const ConstTensor> inputs, const Allocate& allocate,
                      Executor* executor) const {
  if (executor == nullptr) executor = &ThreadPool::shared();
  std::vector<Dims> shapes;
  graph::Boundary boundary;
  slabs::StandIns stand_ins("graph", state_->options.machine, executor);
  std::vector widened(inputs.begin(), inputs.end());
  for (ConstTensor& input : widened) {
    check_layout("an input", input, false);
    stand_ins.replace(input);
    shapes.push_back(input.shape);
    boundary.inputs.push_back(input.strides);
  }
  const std::vector<Dims> output_shapes = state_->output_shapes(shapes, executor);
  std::vector<Tensor> outputs;
  for (const Dims& shape : output_shapes) {
    Tensor& output = outputs.emplace_back(allocate(outputs.size(), shape));
    if (output.shape != shape) fail("graph: an output is ", output.shape, ", but must be ", shape);
    check_layout("an output", output, true);
    stand_ins.replace(output);
    boundary.outputs.push_back(output.strides);
  }
  state_->plan_for(shapes, output_shapes, boundary, executor)
      ->program.run(widened, outputs, *state_->arenas, executor);
  stand_ins.finish();
}

std::string GraphRunner::describe() const {
  const std::lock_guard lock(state_->mutex);
  return state_->plans.empty() ? "" : state_->plans.front()->program.describe();
}

}  // namespace cliffless
