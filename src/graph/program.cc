#include "graph/program.h"

#include "base/call.h"
#include "cpu/cost/model.h"
#include "graph/chain.h"
#include "graph/shapes.h"

namespace cliffless::graph {

Program::Program(std::vector<Buffer> buffers, std::vector<Step> steps, const Context& context)
    : buffers_(std::move(buffers)), steps_(std::move(steps)), lifetimes_(buffers_.size()) {
  const Machine& machine = context.options.machine;
  const cost::Model model(machine, kernels::table(machine.isa));
  double cycles = 0;
  for (const Step& step : steps_) {
    if (step.conv) cycles += model.arithmetic(step.conv->problem.nominal_flops() / 2);
    for (const Place& place : step.tensors) cycles += model.sweep(real(elements_of(place.shape)));
  }
  workers_ = model.useful_workers(4 * cycles) > 1 ? machine.threads : 1;

  plan_convolutions(context);
  for (int index = 0; index < std::ssize(steps_); ++index) {
    workspace_bytes_ = std::max(workspace_bytes_, steps_[index].operation->workspace_bytes());
    for (const Place& place : steps_[index].tensors) {
      if (!place.exists() || buffers_[place.buffer].kind != Buffer::Kind::kArena) continue;
      Lifetime& life = lifetimes_[place.buffer];
      life = {buffers_[place.buffer].number, std::min(life.first, index), index};
    }
  }
  arena_floats_ = share_arena(lifetimes_);
}

void Program::plan_convolutions(const Context& context) {
  std::vector<int> uses(buffers_.size());
  for (const Step& step : steps_) {
    for (const Place& place : step.tensors) {
      if (place.exists()) ++uses[place.buffer];
    }
  }
  for (std::size_t index = 0; index < steps_.size(); ++index) {
    if (!steps_[index].conv || join(index, 3, uses, context) || join(index, 2, uses, context))
      continue;
    steps_[index].operation = plan_conv_step(*steps_[index].conv, context);
    steps_[index].conv.reset();
  }
}

// Makes one step of several convolutions, if they form a chain.
bool Program::join(std::size_t first, std::size_t count, std::span<const int> uses,
                   const Context& context) {
  std::vector<ConvSpec> layers;
  Step joined;
  for (std::size_t index = first; index < first + count; ++index) {
    if (index == steps_.size() || !steps_[index].conv) return false;
    std::vector<Place> tensors = steps_[index].tensors;
    if (index > first) {
      const Place& between = layers.back().tensors[ConvSpec::kOutput];
      if (tensors[ConvSpec::kInput] != between || uses[between.buffer] != 2 ||
          buffers_[between.buffer].kind != Buffer::Kind::kArena) {
        return false;
      }
      tensors[ConvSpec::kInput] = {};
    }
    if (index + 1 < first + count) tensors[ConvSpec::kOutput] = {};
    layers.push_back(*steps_[index].conv);
    joined.tensors.insert(joined.tensors.end(), tensors.begin(), tensors.end());
  }
  joined.operation = plan_chain(layers, context);
  if (joined.operation == nullptr) return false;
  const auto begin = steps_.begin() + static_cast<std::ptrdiff_t>(first);
  *begin = std::move(joined);
  steps_.erase(begin + 1, begin + static_cast<std::ptrdiff_t>(count));
  return true;
}

void Program::run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs,
                  ArenaPool& pool, Executor* executor) const {
  const ArenaLoan arena(
      pool, arena_floats_ + ceil_div(static_cast<Index>(workspace_bytes_), kFloatBytes));
  const std::span workspace(reinterpret_cast<std::byte*>(arena.data() + arena_floats_),
                            workspace_bytes_);
  const auto address_of = [&](const Place& place) -> const float* {
    if (!place.exists()) return nullptr;
    const Buffer& buffer = buffers_[place.buffer];
    switch (buffer.kind) {
      case Buffer::Kind::kArena:
        return arena.data() + lifetimes_[place.buffer].offset + place.offset;
      case Buffer::Kind::kInput:
        return inputs[buffer.number].data + place.offset;
      case Buffer::Kind::kOutput:
        return outputs[buffer.number].data + place.offset;
      case Buffer::Kind::kConstant:
        break;
    }
    return buffer.constant + place.offset;
  };
  with_threads_held(*executor, workers_, [&](Executor& held) {
    std::vector<float*> tensors;
    for (const Step& step : steps_) {
      tensors.clear();
      for (const Place& place : step.tensors)
        tensors.push_back(const_cast<float*>(address_of(place)));
      const CallLog log;
      step.operation->run(tensors, {workspace, &held});
      if (log.is_on()) log.write("graph", step.name, step.operation->describe());
    }
  });
}

std::string Program::describe() const {
  std::string lines;
  for (const Step& step : steps_) {
    lines += text(step.name, step.name.empty() ? "" : " | ", step.operation->describe(), '\n');
  }
  return text(lines, "arena of ", arena_floats_ * kFloatBytes, " bytes\n");
}

}  // namespace cliffless::graph
