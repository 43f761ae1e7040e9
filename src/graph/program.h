#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/conv_step.h"
#include "graph/memory.h"
#include "graph/place.h"

namespace cliffless::graph {

struct Buffer {
  enum class Kind : std::uint8_t { kArena, kInput, kOutput, kConstant };

  Kind kind = Kind::kArena;
  Index number = 0;  // Floats of the arena, or which input or output it is.
  const float* constant = nullptr;
};

// A convolution is planned last, since it may join its neighbours.
struct Step {
  std::vector<Place> tensors;
  std::shared_ptr<const Operation> operation;
  std::optional<ConvSpec> conv;
  std::string name;
};

// A graph as steps on buffers, for inputs and outputs of fixed layouts.
class Program {
 public:
  Program(std::vector<Buffer> buffers, std::vector<Step> steps, const Context& context);

  void run(std::span<const ConstTensor> inputs, std::span<const Tensor> outputs, ArenaPool& pool,
           Executor* executor) const;
  std::string describe() const;

 private:
  void plan_convolutions(const Context& context);
  bool join(std::size_t first, std::size_t count, std::span<const int> uses,
            const Context& context);

  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::vector<Lifetime> lifetimes_;  // Of each buffer.
  Index arena_floats_ = 0;
  std::size_t workspace_bytes_ = 0;
  int workers_ = 1;
};

}  // namespace cliffless::graph
