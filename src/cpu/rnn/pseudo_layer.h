#pragma once

#include "cpu/rnn/multiplier.h"
#include "cpu/rnn/timeline.h"

namespace cliffless::rnn {

// One direction of one layer: its weights and its dropout, as either pass uses them.
struct PseudoLayer {
  PseudoLayer() = default;
  PseudoLayer(const Schedule& schedule, Index layer, bool is_backward, Arena& arena);

  void bind(const RnnInputs& inputs, const Timeline& timeline, Index pseudo_layer);
  void pack(Index part, Index parts, bool with_input) const;

  Index index = 0;  // In the caller's lists and states.
  Matrix input;
  Matrix recurrent;
  Matrix projection;
  Dropout input_dropout;
  Dropout recurrent_dropout;
};

// The samples of one pseudo-layer of a caller's states.
template <class T>
Rows<T> samples_of(const TensorView<T>& states, Index pseudo_layer) {
  if (states.data == nullptr) return {};
  return {states.data + pseudo_layer * states.strides[0], states.strides[1]};
}

// Copies some samples' states from the caller into records, and back.
void read_states(const Schedule& schedule, const RnnStates<const float>& states, Index pseudo_layer,
                 Range samples, Rows<float> records);
void write_states(const Schedule& schedule, Rows<const float> records, Index pseudo_layer,
                  Range samples, const RnnStates<float>& states);

}  // namespace cliffless::rnn
