#pragma once

#include <array>

#include "cpu/rnn/passes.h"
#include "cpu/rnn/pseudo_layer.h"
#include "cpu/rnn/step_team.h"

namespace cliffless::rnn {

// The backward pass of one layer. Each round takes a chunk back through time, and then uses the
// gradients of its gates, while they are in cache, for those of the weights and of the input.
class BackwardLayer {
 public:
  struct Sequences {
    Rows<const float> input;
    Rows<const float> grad_output;
    Rows<const float> output_factors;
    Rows<float> grad_input;
  };

  BackwardLayer(const Schedule& schedule, Index layer, Arena& arena);

  void bind(const BackwardCall& call, const Timeline& timeline, const Sequences& sequences);
  void run(const BackwardCall& call, const StepTeam& team, Index rounds) const;

 private:
  struct Direction {
    PseudoLayer weights;
    RnnWeights<float> gradients;
    Rows<const float> gates;
    Rows<const float> previous;
    Rows<const float> current;
    float* carries = nullptr;  // For each sample, the gradient of its latest state.
    Rows<float> carry;         // The same, for each row.
    Rows<float> grad;          // Of the gates of the chunk.
    float* grad_bias = nullptr;
  };

  void start(const BackwardCall& call, const StepTeam& team) const;
  void run_round(const BackwardCall& call, const StepTeam& team, Index round, Index rounds) const;
  void finish(const BackwardCall& call, const StepTeam& team) const;
  void carry_back(const Multiplier& multiplier, const CellTile& tile) const;
  void step(const Multiplier& multiplier, const CellTile& tile) const;
  void sum_weights(const Multiplier& multiplier, const Direction& state, Range chunk, Index part,
                   bool accumulate) const;
  void sum_biases(const Direction& state, Index rows, Index part, bool accumulate) const;
  void write_biases(const Direction& state) const;
  void multiply_input(const Multiplier& multiplier, const Direction& state, Range chunk,
                      const Block& block, bool accumulate) const;

  const Schedule& schedule_;
  const RnnProblem& problem_;
  Index layer_;
  std::array<Direction, 2> directions_;
  Sequences sequences_;
};

}  // namespace cliffless::rnn
