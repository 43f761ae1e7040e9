#include "cpu/pool/short.h"

#include "cpu/slabs/slabs.h"

namespace cliffless::pool {
namespace {

// One slab's float32 plan.
class Part final : public Operation {
 public:
  Part(const PoolProblem& problem, PoolPass pass, const PoolStrides& strides,
       const Machine& machine)
      : plan_(problem, pass, strides, machine),
        pass_(pass),
        strides_(strides),
        input_shape_(problem.input_shape()),
        output_shape_(problem.output_shape()) {}

  std::string describe() const override { return plan_.describe(); }
  std::size_t workspace_bytes() const override { return plan_.workspace_bytes(); }

  void run(Tensors tensors, const Resources& resources) const override {
    const Tensor input{tensors[0], input_shape_, strides_.input};
    const Tensor output{tensors[1], output_shape_, strides_.output};
    const auto run_pass = [&](const auto&... indices) {
      if (pass_ == PoolPass::kForward) return plan_.forward(input, output, indices..., resources);
      plan_.grad_input(output, indices..., input, resources);
    };
    if (tensors[2] != nullptr) return run_pass(indices<Index>(tensors[2]));
    tensors[3] != nullptr ? run_pass(indices<std::uint16_t>(tensors[3])) : run_pass();
  }

 private:
  template <class T>
  TensorView<T> indices(float* data) const {
    return {reinterpret_cast<T*>(data), output_shape_, strides_.indices};
  }

  PoolPlan plan_;
  PoolPass pass_;
  PoolStrides strides_;
  Dims input_shape_;
  Dims output_shape_;
};

}  // namespace

std::unique_ptr<Operation> plan_short(const PoolProblem& problem, PoolPass pass,
                                      const PoolStrides& strides, NumberType type,
                                      const Machine& machine) {
  using enum slabs::Use;
  const bool is_forward = pass == PoolPass::kForward;
  const Dims output = problem.output_shape();
  const std::vector<slabs::Operand> operands{
      {is_forward ? kRead : kWritten, type, problem.input_shape(), strides.input},
      {is_forward ? kWritten : kRead, type, output, strides.output},
      {kAsItIs, NumberType::kFloat64, output, strides.indices},
      {kAsItIs, NumberType::kFloat16, output, strides.indices}};
  const auto plan_slab = [&](Index batch, Index channels, const std::vector<Dims>& steps) {
    PoolProblem part = problem;
    part.batch = batch;
    part.channels = channels;
    return std::make_unique<Part>(part, pass, PoolStrides{steps[0], steps[1], steps[2]}, machine);
  };
  return slabs::plan_by_planes(operands, plan_slab, {machine, kernels::table(machine.isa)});
}

}  // namespace cliffless::pool
