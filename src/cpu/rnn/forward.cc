#include "cpu/rnn/passes.h"
#include "cpu/rnn/pseudo_layer.h"
#include "cpu/rnn/step_team.h"

namespace cliffless::rnn {
namespace {

// What lasts through all layers.
struct Shared {
  Shared(const Schedule& schedule, bool saves, Arena& arena)
      : timeline(schedule, arena),
        input_offsets(arena.take<Index>(schedule.rows)),
        output_offsets(arena.take<Index>(schedule.rows)),
        latest(arena.take<Index>(2 * schedule.problem.batch)) {
    for (Index i = 0; !saves && i < std::min<Index>(schedule.problem.layers - 1, 2); ++i) {
      between[i] = arena.take<float>(schedule.rows * schedule.output_pitch);
    }
  }

  Timeline timeline;
  Index* input_offsets;
  Index* output_offsets;  // Of the output, or of the dropout on an inner layer's.
  Index* latest;
  std::array<float*, 2> between{};  // The outputs of inner layers, in turn, if none is saved.
};

struct Sequences {
  Rows<const float> input;
  Rows<float> output;
  Rows<const float> output_factors;
};

class Layer {
 public:
  Layer(const Schedule& schedule, Index layer, bool saves, Arena& arena)
      : schedule_(schedule), problem_(schedule.problem), layer_(layer) {
    for (Index direction = 0; direction < problem_.directions(); ++direction) {
      Direction& state = directions_[direction];
      state.weights = {schedule, layer, /*is_backward=*/false, arena};
      state.bias = arena.take<float>(schedule.gate_pitch);
      state.sums = {arena.take<float>(schedule.most_chunk_rows * schedule.gate_pitch),
                    schedule.gate_pitch};
      state.records = arena.take<float>(saves ? 0 : 2 * problem_.batch * schedule.state_pitch);
    }
  }

  void bind(const RnnInputs& inputs, const Timeline& timeline, const Sequences& sequences,
            float* saved) {
    sequences_ = sequences;
    for (Index direction = 0; direction < problem_.directions(); ++direction) {
      Direction& state = directions_[direction];
      state.weights.bind(inputs, timeline, layer_ * problem_.directions() + direction);
      if (saved != nullptr) {
        state.records = saved + schedule_.saved_states(layer_, direction);
        state.saved_gates = {saved + schedule_.saved_gates(layer_, direction),
                             schedule_.saved_gate_pitch};
      }
      const Timeline::Links& links = timeline.links(direction);
      state.previous = {state.records, schedule_.state_pitch, links.previous};
      state.current = {state.records, schedule_.state_pitch, links.current};
      state.last = {state.records, schedule_.state_pitch, links.last};
    }
  }

  void run(const StepTeam& team, Index rounds, const RnnInputs& inputs,
           const RnnStates<float>& final) const {
    team.each_part([&](const Multiplier&, Index direction, Index part) {
      const Direction& state = directions_[direction];
      state.weights.pack(part, schedule_.parts, /*with_input=*/true);
      if (part == 0) merge_biases(inputs.weights[state.weights.index], state.bias);
      read_states(schedule_, inputs.initial, state.weights.index, samples_of_part(part),
                  {state.records, schedule_.state_pitch});
    });
    for (Index round = 0; round < rounds; ++round) {
      team.each_part([&](const Multiplier& multiplier, Index direction, Index part) {
        multiply_input(multiplier, directions_[direction], team.rows_of(direction, round), part);
      });
      team.walk(round, [&](const Multiplier& multiplier, const CellTile& tile) {
        step(multiplier, tile);
      });
    }
    team.each_part([&](const Multiplier&, Index direction, Index part) {
      const Direction& state = directions_[direction];
      write_states(schedule_, state.last, state.weights.index, samples_of_part(part), final);
    });
  }

 private:
  struct Direction {
    PseudoLayer weights;
    float* bias = nullptr;  // Laid out as a row of gates.
    Rows<float> sums;       // Of the chunk.
    Rows<float> saved_gates;
    float* records = nullptr;
    Rows<float> previous;
    Rows<float> current;
    Rows<float> last;
  };

  Range samples_of_part(Index part) const {
    return even_part(part, schedule_.parts, problem_.batch);
  }

  void merge_biases(const RnnWeights<const float>& weights, float* merged) const {
    std::fill_n(merged, schedule_.gate_pitch, 0.0f);
    const auto add = [&](const ConstTensor& bias, Index gate, Index slot) {
      if (bias.data == nullptr) return;
      const Index stride = bias.strides[0];
      const float* const from = bias.data + gate * problem_.hidden * stride;
      float* const to = merged + slot * schedule_.layout.slot;
      for (Index unit = 0; unit < problem_.hidden; ++unit) to[unit] += from[unit * stride];
    };
    for (Index gate = 0; gate < problem_.gates(); ++gate) {
      add(weights.input_bias, gate, gate);
      add(weights.recurrent_bias, gate, schedule_.recurrent_slot(gate));
    }
  }

  void multiply_input(const Multiplier& multiplier, const Direction& state, Range chunk,
                      Index part) const {
    const Matrix& matrix = state.weights.input;
    const Block block = block_of(part, schedule_.parts, chunk, problem_.hidden, matrix.grain());
    const Index first = block.rows.begin;
    multiplier.spread(matrix, {block.rows.size(), {0, matrix.gates()}, block.columns},
                      sequences_.input.from(first), state.weights.input_dropout.from(first),
                      state.sums.from(first - chunk.begin), state.bias);
  }

  void step(const Multiplier& multiplier, const CellTile& tile) const {
    if (tile.rows.empty()) return;
    const Direction& state = directions_[tile.direction];
    const Index first = tile.rows.begin;
    const Index rows = tile.rows.size();
    const Rows<float> sums = state.sums.from(first - tile.chunk.begin);
    const Rows<float> gates =
        state.saved_gates.data != nullptr ? state.saved_gates.from(first) : sums;
    const auto advance = [&](Range some, Rows<const float> in, const kernels::CellKernels& cell) {
      multiplier.spread(state.weights.recurrent, {rows, some, tile.units, true, tile.is_odd}, in,
                        state.weights.recurrent_dropout.from(first), sums, state.bias);
      const Index unit = tile.units.begin;
      cell.forward({schedule_.layout, sums.from(0, unit), gates.from(0, unit),
                    state.previous.from(first, unit), state.current.from(first, unit), rows,
                    tile.units.size()});
    };

    const bool resets_first = problem_.cell == RnnCell::kGruResetBefore;
    if (tile.phase == 0) {
      advance({0, resets_first ? 2 : problem_.gates()}, state.previous.from(first),
              schedule_.cell_kernels());
    } else if (resets_first) {
      advance({2, 3}, gates.from(0, 3 * schedule_.layout.slot), schedule_.table->recurrent.blend);
    } else {
      multiplier.spread(state.weights.projection, {rows, {0, 1}, tile.features, false, tile.is_odd},
                        state.current.from(first, schedule_.layout.product_at), {},
                        state.current.from(first), nullptr);
    }

    if (tile.phase + 1 < schedule_.phases() || sequences_.output.data == nullptr) return;
    const Index column = tile.direction * problem_.state_size() + tile.features.begin;
    schedule_.table->move_rows({state.current.from(first, tile.features.begin),
                                sequences_.output_factors.from(first, column),
                                sequences_.output.from(first, column), rows, tile.features.size()});
  }

  const Schedule& schedule_;
  const RnnProblem& problem_;
  Index layer_;
  std::array<Direction, 2> directions_;
  Sequences sequences_;
};

// Writes the output's masked steps.
void fill_gaps(const Schedule& schedule, const Shared& shared, const StepTeam& team,
               const Tensor& output) {
  const RnnProblem& problem = schedule.problem;
  const bool repeats = problem.masked_output == RnnMaskedOutput::kRepeat;
  team.each_part([&](const Multiplier&, Index direction, Index part) {
    float* const data = output.data + direction * problem.state_size();
    shared.timeline.for_gaps(
        direction, even_part(part, schedule.parts, problem.batch),
        shared.latest + direction * problem.batch, [&](Index step, Index sample, Index row) {
          schedule.table->move_rows(
              {.from = {repeats && row >= 0 ? data + shared.output_offsets[row] : nullptr},
               .to = {data + step * output.strides[0] + sample * output.strides[1]},
               .rows = 1,
               .columns = problem.state_size()});
        });
  });
}

}  // namespace

Index forward_bytes(const Schedule& schedule, bool saves) {
  Arena arena;
  const Shared shared(schedule, saves, arena);
  Index bytes = 0;
  for (Index layer = 0; layer < std::min<Index>(schedule.problem.layers, 2); ++layer) {
    Arena rest = arena;
    const Layer counted(schedule, layer, saves, rest);
    bytes = std::max(bytes, rest.bytes());
  }
  return bytes + schedule.workers * StepTeam::worker_bytes(schedule);
}

void run_forward(const Schedule& schedule, const RnnInputs& inputs,
                 const RnnOutputs<float>& outputs, float* saved, const Resources& resources) {
  const RnnProblem& problem = schedule.problem;
  if (problem.batch == 0) return;
  const bool saves = saved != nullptr;
  Arena arena(resources.workspace.data());
  Shared shared(schedule, saves, arena);
  Timeline& timeline = shared.timeline;
  timeline.build(inputs, saves);
  StepTeam team(schedule, timeline, resources.executor, /*is_backward=*/false);

  Rows<const float> input = timeline.locate(inputs.sequence, shared.input_offsets);
  for (Index index = 0; index < problem.layers; ++index) {
    Sequences sequences{.input = input};
    if (index + 1 == problem.layers) {
      sequences.output = timeline.locate(outputs.sequence, shared.output_offsets);
    } else {
      sequences.output = {saves ? saved + schedule.saved_output(index) : shared.between[index % 2],
                          schedule.output_pitch};
      if (!inputs.layer_dropout.empty()) {
        sequences.output_factors =
            timeline.locate(inputs.layer_dropout[index], shared.output_offsets);
      }
    }
    Arena rest = arena;
    Layer layer(schedule, index, saves, rest);
    team.use(rest);
    layer.bind(inputs, timeline, sequences, saved);
    layer.run(team, timeline.chunks(), inputs, outputs.final);
    input = sequences.output;
  }
  if (timeline.has_gaps() && outputs.sequence.data != nullptr) {
    fill_gaps(schedule, shared, team, outputs.sequence);
  }
}

}  // namespace cliffless::rnn
