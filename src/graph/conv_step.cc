#include "graph/conv_step.h"

#include "base/text.h"
#include "cpu/conv/fused.h"
#include "cpu/map/plan.h"
#include "graph/memory.h"

namespace cliffless::graph {
namespace {

grid::Shape as_shape(const Dims& dims) { return {dims.begin(), dims.end()}; }

class ConvStep final : public Operation {
 public:
  ConvStep(const ConvSpec& spec, const Context& context)
      : spec_(spec), conv_(plan(context, context.options.algorithm)) {
    if (spec.constant_weight != nullptr && !pack(context)) {
      conv_ = plan(context, ConvAlgorithm::kDirect);
      ensure(pack(context), "a direct plan takes any weights");
    }
    if (!spec.tail.empty()) plan_tail(context.options.machine);
  }

  std::string describe() const override {
    return text(spec_.problem.to_string(), spec_.clamp ? ", clamped" : "",
                spec_.tail.empty() ? "" : text(", then ", counted(std::ssize(spec_.tail), "step")),
                pass_ != nullptr ? " apart" : "", " | ", conv_.describe());
  }

  std::size_t workspace_bytes() const override {
    return std::max(conv_.workspace_bytes() + tail_bytes(),
                    pass_ != nullptr ? pass_->workspace_bytes() : 0);
  }

  void run(Tensors tensors, const Resources& resources) const override {
    // The output is the tail's first input, and its result.
    std::vector<float*> mapped(tensors.begin() + ConvSpec::kOutput, tensors.end());
    mapped.push_back(tensors[ConvSpec::kOutput]);
    const Arena scratch(resources.workspace.data());
    const auto finish = [&](const grid::Box& box, int worker) {
      tail_->run(mapped, box, scratch.for_worker(worker, tail_->worker_bytes()));
    };
    conv::FusedCall call{.input = tensors[ConvSpec::kInput],
                         .weight = tensors[ConvSpec::kWeight],
                         .packed = packed_.get(),
                         .output = tensors[ConvSpec::kOutput],
                         .epilogue = {.bias = tensors[ConvSpec::kBias]}};
    if (spec_.clamp) call.epilogue.clamp_to(spec_.clamp->alpha, spec_.clamp->beta);
    if (tail_ != nullptr) call.finish = std::ref(finish);
    conv_.run(call, {resources.workspace.subspan(tail_bytes()), resources.executor});
    if (pass_ != nullptr) pass_->run(mapped, resources);
  }

 private:
  const Dims& strides(std::size_t tensor) const { return spec_.tensors[tensor].strides; }

  std::size_t tail_bytes() const {
    if (tail_ == nullptr) return 0;
    return static_cast<std::size_t>(conv_.workers() * tail_->worker_bytes() + kLineBytes);
  }

  conv::FusedConv plan(const Context& context, ConvAlgorithm algorithm) const {
    const bool keeps_weights = spec_.constant_weight != nullptr;
    return {spec_.problem,
            {strides(ConvSpec::kInput), strides(ConvSpec::kWeight), strides(ConvSpec::kOutput)},
            {context.options.machine, algorithm},
            {keeps_weights, keeps_weights && context.has_cold_weights, !spec_.tail.empty()}};
  }

  // False if the weights do not suit the plan.
  bool pack(const Context& context) {
    const std::string key = text(spec_.constant_weight, ' ', conv_.packing());
    if ((packed_ = (*context.packed)[key].lock())) return true;
    packed_ = allocate_floats(conv_.packed_floats());
    const std::size_t bytes = conv_.workspace_bytes();
    const auto workspace = std::make_unique_for_overwrite<std::byte[]>(bytes);
    if (!conv_.pack(spec_.constant_weight, packed_.get(),
                    {{workspace.get(), bytes}, context.executor})) {
      return false;
    }
    (*context.packed)[key] = packed_;
    return true;
  }

  void plan_tail(const Machine& machine) {
    const cost::Model model(machine, kernels::table(machine.isa));
    const int inputs = static_cast<int>(spec_.tensors.size()) - ConvSpec::kOutput;
    const MapProblem problem{as_shape(spec_.tensors[ConvSpec::kOutput].shape),
                             inputs,
                             spec_.tail,
                             {inputs + static_cast<int>(spec_.tail.size()) - 1}};
    std::vector<grid::Shape> all_strides;
    std::vector<grid::Sizes> tile_steps;
    for (int index = 0; index <= inputs; ++index) {
      const Dims& each = strides(ConvSpec::kOutput + index % inputs);
      all_strides.push_back(as_shape(each));
      if (const std::optional<grid::Sizes> steps = conv_.steps_of(each))
        tile_steps.push_back(*steps);
    }
    if (tile_steps.size() == all_strides.size()) {
      tail_ = plan_box_map(problem, conv_.extents(), tile_steps, model);
    } else {
      pass_ = plan_map(problem, all_strides, model);
    }
  }

  ConvSpec spec_;
  conv::FusedConv conv_;
  std::shared_ptr<float> packed_;
  std::unique_ptr<BoxMap> tail_;
  std::unique_ptr<Operation> pass_;  // The tail, where its tensors cannot be cut into the tiles.
};

}  // namespace

std::unique_ptr<Operation> plan_conv_step(const ConvSpec& spec, const Context& context) {
  return std::make_unique<ConvStep>(spec, context);
}

}  // namespace cliffless::graph
