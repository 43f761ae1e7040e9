#pragma once

// Chooses a kernel's variant, its grid and its arguments. Nothing here needs a GPU.

#include <cstddef>
#include <optional>
#include <string>
#include <variant>

#include "cliffless/conv.h"
#include "cliffless/rnn.h"
#include "cuda/kernels/arguments.h"

namespace cliffless::cuda {

struct LaunchPlan {
  std::string file;    // In kernels/.
  std::string macros;  // Lines to put before it.
  unsigned blocks = 0;
  unsigned threads = 0;
  std::variant<DepthwiseArguments, RecurrentArguments> arguments;
  int splits = 1;            // Of a weight's gradient.
  bool is_stepwise = false;  // A recurrent layer that takes a launch for each step.
};

// Whether a weight had best lie with its channels fastest, for an input of these strides.
bool has_channel_lanes(const ConvProblem& problem, const Dims& source_strides);

// Empty unless the layer has one filter for each channel, and fits 32-bit thread numbers.
std::optional<LaunchPlan> plan_depthwise(const ConvProblem& problem, ConvPass pass,
                                         const ConvStrides& strides, NumberType type,
                                         int multiprocessors);

struct TimeLoop {
  RnnCell cell = RnnCell::kLstm;
  RnnActivation gate = RnnActivation::kSigmoid;
  RnnActivation squash = RnnActivation::kTanh;
  bool update_gate_first = false;
  NumberType type = NumberType::kFloat32;
  Index steps = 0;
  Index batch = 0;
  Index hidden = 0;
  Index mask_count = 1;
  bool is_reverse = false;
  Dims weight_strides;
};

// Empty for other cells than the LSTM and the usual GRU.
std::optional<LaunchPlan> plan_time_loop(const TimeLoop& loop, bool is_backward);

}  // namespace cliffless::cuda
