#pragma once

#include <optional>
#include <string>

#include "cpu/rnn/planner.h"
#include "support/guarded.h"
#include "support/rnn_case.h"
#include "support/targets.h"

namespace cliffless::testing {

using Split = RnnPlanner::Split;
using RnnResults = Named<Array<float>>;

inline constexpr std::array kSplits = {Split::kBest, Split::kSamples, Split::kUnits};

// The tensors of a case, laid out against guard pages, on which plans can be run. A run finds its
// results and its workspace full of NaN, and fails the test if it writes elsewhere.
class RnnRig {
 public:
  // `rnn` must outlive the rig.
  RnnRig(const RnnCase& rnn, Placement placement);

  // Makes the plan of the runs that follow.
  const RnnPlan& use(const Target& target, Split split = Split::kBest);
  const RnnPlan& use(const Target& target, const RnnPlan& plan);

  RnnResults infer(Executor* executor = nullptr);
  RnnResults forward(Executor* executor = nullptr);
  RnnResults backward(Executor* executor = nullptr);  // From what the latest forward() saved.
  RnnResults train(Executor* executor = nullptr);     // Both.

  // Unless `fault` is empty, fails the test with a line that says all about the latest run.
  void expect_no(const std::string& fault) const;

  // The run in progress on any thread, in words, for the report of a crash. Empty if there is none.
  static std::string describe_run_in_progress();

  // The arguments of the runs, which a test may spoil.
  std::vector<RnnWeights<const float>> weights;
  std::vector<RnnWeights<float>> grad_weights;
  std::vector<RnnDropout> dropout;
  std::vector<ConstTensor> layer_dropout;
  RnnInputs inputs;
  RnnOutputs<float> outputs;
  RnnOutputs<const float> grad_outputs;
  RnnGradients gradients;

 private:
  Tensor view(const std::string& name) const;
  void lay_out_mask();
  void gather_arguments();
  RnnResults run(RnnPass pass, Executor* executor);
  std::string describe_run() const;

  const RnnCase& rnn_;
  Placement placement_;
  Named<GuardedTensor> tensors_;
  std::optional<GuardedBytes> mask_, saved_;
  Target target_;
  std::optional<RnnPlan> plan_;
};

}  // namespace cliffless::testing
