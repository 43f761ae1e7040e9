#pragma once

#include <algorithm>
#include <array>

#include "cpu/rnn/schedule.h"
#include "cpu/runtime/arena.h"

namespace cliffless::rnn {

using kernels::Rows;

// The rows of a call, ordered by step and then by sample. Masked steps are not listed, so nothing
// reads or computes them; a row instead knows which state comes before it.
class Timeline {
 public:
  // The records of states that one direction reads and writes. Record s is sample s's initial one.
  struct Links {
    Index* previous;  // For each row.
    Index* current;   // For each row.
    Index* last;      // For each sample.
  };

  Timeline(const Schedule& schedule, Arena& arena);

  // With `keeps_states` each row has a record of its own; otherwise a sample alternates between
  // two.
  void build(const RnnInputs& inputs, bool keeps_states);

  Index rows() const { return starts_[schedule_.problem.steps]; }
  const Index* samples() const { return samples_; }
  const Links& links(Index direction) const { return links_[direction]; }
  bool has_gaps() const { return rows() < schedule_.rows; }

  Index chunks() const { return chunks_; }
  Range steps_of(Index chunk) const { return {chunk_starts_[chunk], chunk_starts_[chunk + 1]}; }
  Range rows_of(Range steps) const { return {starts_[steps.begin], starts_[steps.end]}; }
  Range rows_of(Index step, Range samples) const;

  // One of `groups` ranges of samples that have about as many rows in `steps`.
  Range sample_group(Range steps, Index group, Index groups) const;

  // The rows of a caller's sequence. `offsets` is room for an entry for each.
  template <class T>
  Rows<T> locate(const TensorView<T>& sequence, Index* offsets) const {
    if (sequence.data == nullptr) return {};
    if (schedule_.problem.packed_rows > 0) return {sequence.data, sequence.strides[0]};
    list_offsets(sequence.strides, offsets);
    return {sequence.data, 1, offsets};
  }

  // Calls visit(step, sample, row) for each masked step of `samples`, with the row that the
  // direction took last, or -1. `latest` is room for an entry for each sample of the batch.
  template <class Visit>
  void for_gaps(Index direction, Range samples, Index* latest, const Visit& visit) const {
    std::fill(latest + samples.begin, latest + samples.end, -1);
    for (Index tick = 0; tick < schedule_.problem.steps; ++tick) {
      const Index step = step_at(direction, tick);
      Range left = rows_of(step, samples);
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        if (!left.empty() && samples_[left.begin] == sample) {
          latest[sample] = left.begin++;
        } else {
          visit(step, sample, latest[sample]);
        }
      }
    }
  }

 private:
  Index step_at(Index direction, Index tick) const {
    return schedule_.is_reversed(direction) ? schedule_.problem.steps - 1 - tick : tick;
  }

  void list_rows(const RnnInputs& inputs);
  void link(Index direction, bool keeps_states);
  void cut_chunks();
  void list_offsets(const Dims& strides, Index* offsets) const;

  const Schedule& schedule_;
  Index* starts_;  // The first row of each step.
  Index* samples_;
  Index* chunk_starts_;
  Index chunks_ = 0;
  std::array<Links, 2> links_{};
};

}  // namespace cliffless::rnn
