#pragma once

// What the host hands each kernel. NVRTC has no standard headers, so none is used here.
// The pointers come first, in the order in which a launch takes its addresses.

namespace cliffless::cuda {

constexpr int kBlockThreads = 256;
constexpr int kWarpThreads = 32;
constexpr int kRun = 8;  // The outputs of one thread, which share their loads.

// Output `o` and tap `t` meet at source (o * step + t * dilation + offset) / divisor, if that is
// whole and inside. Strides count elements.
struct DepthwiseAxis {
  int outputs = 1;
  int sources = 1;
  int taps = 1;
  int step = 1;
  int dilation = 1;
  int offset = 0;
  int divisor = 1;
  long long source_stride = 0;
  long long output_stride = 0;
  long long tap_stride = 0;
};

struct DepthwiseArguments {
  const void* source;
  void* weight;  // For its gradient: splits × the weight, in float32, to be summed.
  void* output;  // For the weight's gradient: the output's.
  const void* bias;
  // The batch and three spatial axes. A thread's run lies along the first, and neighbouring
  // threads along the second.
  DepthwiseAxis axes[4];
  DepthwiseAxis channels;
  long long first_tap;  // Where a flipped filter starts.
  long long split_stride;
  unsigned runs;  // Of one channel.
  int splits;
};

// One direction of one layer. Where a comment has two parts, the second is for the backward pass.
struct RecurrentArguments {
  const void* sequence_in;  // The input's products, T × B × G·H; or null, or T × B × H.
  const void* hidden_in;    // B × H: the first state; the last one's gradient, or null.
  const void* cell_in;
  const void* weight;    // G·H × H, at the strides below.
  const void* bias;      // G·H, or null.
  const void* masks;     // mask_count × B × H, or null.
  const bool* counted;   // T × B, or null. Any other step keeps its state.
  const void* products;  // G × B × H: one step's, where PyTorch multiplies.
  float* carry;          // 2 × B × H, between such steps.
  float* saved;          // T × B × kSavedValues × H. Null in inference.
  void* sequence_out;    // The state after each step; the gradient of the input's products.
  // What the weight is multiplied with: mask_count × T × B × H, or null; T × B × G·H.
  void* factors;
  void* hidden_out;  // The last state; the first one's gradient.
  void* cell_out;
  int steps;
  int batch;
  int hidden;
  int mask_count;  // 1 or G.
  int is_reverse;
  long long row_stride;
  long long column_stride;
};

constexpr int kSavedValues = 5;

}  // namespace cliffless::cuda
