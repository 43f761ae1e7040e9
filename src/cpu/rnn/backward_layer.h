#pragma once

#include <array>

#include "cpu/rnn/step_team.h"
#include "cpu/rnn/passes.h"
#include "cpu/rnn/pseudo_layer.h"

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
  void run(const BackwardCall& call, const Crew& crew, Index rounds) const;

 private:
  struct Lane {
    Track track;
    RnnWeights<float> gradients;
    Rows<const float> gates;
    Rows<const float> previous;
    Rows<const float> current;
    float* carries = nullptr;  // For each sample, the gradient of its latest state.
    Rows<float> carry;         // The same, for each row.
    Rows<float> grad;          // Of the gates of the chunk.
    float* grad_bias = nullptr;
  };

  void start(const BackwardCall& call, const Crew& crew) const;
  void run_round(const BackwardCall& call, const Crew& crew, Index round, Index rounds) const;
  void finish(const BackwardCall& call, const Crew& crew) const;
  void carry_back(const Multiplier& multiplier, const Move& move) const;
  void step(const Multiplier& multiplier, const Move& move) const;
  void sum_weights(const Multiplier& multiplier, const Lane& lane, Range chunk, Index part,
                   bool accumulate) const;
  void sum_biases(const Lane& lane, Index rows, Index part, bool accumulate) const;
  void write_biases(const Lane& lane) const;
  void multiply_input(const Multiplier& multiplier, const Lane& lane, Range chunk,
                      const Block& block, bool accumulate) const;

  const Schedule& schedule_;
  const RnnProblem& problem_;
  Index layer_;
  std::array<Lane, 2> lanes_;
  Sequences sequences_;
};

}  // namespace cliffless::rnn
