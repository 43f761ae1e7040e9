#include "cpu/norm/sweep.h"

#include "cpu/cost/blocking.h"
#include "cpu/kernels/map.h"

namespace cliffless::norm {
namespace {

using kernels::NormBlock;

// Sums go on in float64 after this many lines, or vectors of a line, so that rounding stays small.
constexpr Index kMostLines = 256;
constexpr Index kMostVectors = 512;

Index padded_columns(const Schedule& schedule) {
  return odd_lines(schedule.columns(schedule.unit_channels) + kernels::kNormPadding);
}

// Each worker goes back over its share of the tasks, starting with what it touched last.
Index mirrored(Index task, Index tasks, Index workers) {
  workers = std::min(workers, tasks);
  const Range share = even_part(ceil_div((task + 1) * workers, tasks) - 1, workers, tasks);
  return share.begin + share.end - 1 - task;
}

// Adds `count` sums by column to those of their channels.
void add_columns(const float* columns, Index count, Index spread, Index channels, double* sums) {
  for (const float* const end = columns + count; columns < end; columns += channels * spread) {
    if (spread == 1) {
      for (Index c = 0; c < channels; ++c) sums[c] += columns[c];
      continue;
    }
    for (Index k = 0; k < spread; ++k) {
      for (Index c = 0; c < channels; ++c) sums[c] += columns[c * spread + k];
    }
  }
}

// Sets the block's `out` to step(a, b), where both have the same steps as it.
void map_block(const kernels::Table& table, const MapStep& step, const NormBlock& block,
               const float* a, const float* b) {
  table.map({step.function,
             {a, block.out_step},
             {b, block.out_step},
             block.out,
             block.out_step,
             block.lines,
             block.length,
             step.alpha,
             step.beta});
}

}  // namespace

Scratch::Scratch(const Schedule& schedule, Arena& arena) {
  for (float*& array : sums) array = arena.take<float>(padded_columns(schedule));
  if (!schedule.is_staged()) return;
  const Index padding = 2 * kLineFloats * Schedule::kStageChannels;
  for (float*& stage : stages) stage = arena.take<float>(Schedule::kStageFloats + padding);
}

Unit::Unit(const Schedule& schedule, Arena& arena)
    : center(arena.take<float>(padded_columns(schedule))),
      scale(arena.take<float>(padded_columns(schedule))),
      shift(arena.take<float>(padded_columns(schedule))),
      grad_scale(arena.take<float>(padded_columns(schedule))),
      schedule_(schedule),
      kernels_(schedule.by_column ? schedule.table->norm->by_column
                                  : schedule.table->norm->by_line),
      scratch_bytes_(bytes_of<Scratch>(schedule)) {
  const Index split_sums = round_up(schedule.unit_channels, kLineFloats / 2);
  for (double*& array : sums) array = arena.take<double>(schedule.splits * split_sums);
}

void Unit::staff(const Team* team, const Arena& scratch) {
  team_ = team;
  scratch_ = scratch;
}

// Calls body(split, patch, scratch) for each band of each split.
template <class Body>
void Unit::for_each_patch(bool backwards, const Body& body) const {
  const Schedule& s = schedule_;
  const Index tasks = s.splits * s.bands;
  const auto run = [&](Index task, Index workers, const Scratch& scratch) {
    if (backwards && tasks > 1) task = mirrored(task, tasks, workers);
    const Index split = task % s.splits;
    const Range band = piece(task / s.splits, s.band_channels, channels.size());
    if (band.empty()) return;
    body(split,
         Patch{{channels.begin + band.begin, channels.begin + band.end},
               piece(split, s.split_positions, s.positions)},
         scratch);
  };
  if (team_ == nullptr) {
    Arena arena = scratch_;
    const Scratch scratch(s, arena);
    for (Index task = 0; task < tasks; ++task) run(task, 1, scratch);
    return;
  }
  team_->share(tasks, [&](int worker, TaskQueue& queue) {
    Arena arena = scratch_.for_worker(worker, scratch_bytes_);
    const Scratch scratch(s, arena);
    for (Index task = 0; queue.claim(task);) run(task, team_->workers(), scratch);
  });
}

// Calls body(block, its channels within the unit) until the patch is covered, staging on the way.
template <class Body>
void Unit::for_each_block(const Data& data, const Patch& patch, const Scratch& scratch,
                          const Body& body) const {
  const Schedule& s = schedule_;
  const bool has_both = data.in != nullptr && data.grad != nullptr;
  const Operand& in = data.in != nullptr ? s.in : s.grad;
  const float* const in_data = data.in != nullptr ? data.in : data.grad;

  Index most_channels = patch.channels.size();
  Index most_positions = patch.positions.size();
  if (data.out == nullptr) {
    most_positions = s.by_column ? kMostLines * s.fold : kMostVectors * s.table->lanes;
  }
  if (s.is_staged()) {
    most_channels = std::min(most_channels, Schedule::kStageChannels);
    const Index grain = s.fold > 1 ? s.fold : kLineFloats;
    most_positions =
        std::min(most_positions, Schedule::kStageFloats / most_channels / grain * grain);
  }
  Index run = s.positions;
  for (const Operand* operand : {&s.in, &s.grad, &s.out}) {
    if (!operand->is_staged) run = std::min(run, operand->run());
  }

  const auto visit = [&](const Patch& part) {
    const Index count = part.positions.size();
    const Index width = part.channels.size() * s.spread;
    const StageSteps staged = s.by_column ? StageSteps{1, width} : StageSteps{odd_lines(count), 1};
    const auto line_step = [&](const Operand& operand) {
      if (s.by_column) return s.fold * (operand.is_staged ? staged.position : operand.step());
      return operand.is_staged ? staged.channel : operand.channel_step;
    };
    const auto start = [&](const Operand& operand) {
      return sample * operand.sample_step + part.channels.begin * operand.channel_step +
             operand.offset(part.positions.begin);
    };
    const auto read = [&](const Operand& operand, const float* from, float* stage) -> const float* {
      if (!operand.is_staged) return from + start(operand);
      operand.gather(*s.table, stepped(from, operand.type, sample * operand.sample_step), part,
                     stage, staged);
      return stage;
    };

    const Range local{part.channels.begin - channels.begin, part.channels.end - channels.begin};
    const Index first = local.begin * s.spread;
    NormBlock block{.in = read(in, in_data, scratch.stages[0]),
                    .grad = has_both ? read(s.grad, data.grad, scratch.stages[1]) : nullptr,
                    .in_step = line_step(in),
                    .grad_step = line_step(s.grad),
                    .out_step = line_step(s.out),
                    .lines = s.by_column ? count / s.fold : width,
                    .length = s.by_column ? width * s.fold : count,
                    .center = center + first,
                    .scale = scale + first,
                    .shift = shift + first,
                    .grad_scale = grad_scale + first,
                    .sums = scratch.sums,
                    .streams = s.streams};
    if (data.out != nullptr) {
      block.out = s.out.is_staged ? scratch.stages[2] : data.out + start(s.out);
    }
    if (block.lines > 0) body(block, local);
    if (s.fold > 1 && count % s.fold != 0) {
      block.in += block.lines * block.in_step;
      if (block.grad != nullptr) block.grad += block.lines * block.grad_step;
      if (block.out != nullptr) block.out += block.lines * block.out_step;
      block.lines = 1;
      block.length = count % s.fold * width;
      body(block, local);
    }
    if (data.out != nullptr && s.out.is_staged) {
      s.out.scatter(*s.table, scratch.stages[2], staged,
                    stepped(data.out, s.out.type, sample * s.out.sample_step), part);
    }
  };

  for (Index begin = patch.positions.begin, end = 0; begin < patch.positions.end; begin = end) {
    end = std::min({patch.positions.end, begin + most_positions, (begin / run + 1) * run});
    for (Index c = patch.channels.begin; c < patch.channels.end; c += most_channels) {
      visit({{c, std::min(c + most_channels, patch.channels.end)}, {begin, end}});
    }
  }
}

// Turns coefficients by channel into coefficients by column.
void Unit::widen(float* coefficients) const {
  const Index spread = schedule_.spread;
  const Index width = channels.size() * spread;
  if (spread > 1) {
    for (Index c = channels.size() - 1; c >= 0; --c) {
      std::fill_n(coefficients + c * spread, spread, float{coefficients[c]});
    }
  }
  for (Index copy = 1; copy < schedule_.fold; ++copy) {
    std::copy_n(coefficients, width, coefficients + copy * width);
  }
}

// Calls body(part) for parts of a block that stay in L1.
template <class Body>
void Unit::for_each_part(const NormBlock& block, const Body& body) const {
  using blocking::norm::kFusedFloats;
  const Index length = schedule_.by_column ? block.length : std::min(block.length, kFusedFloats);
  const Index lines = std::max<Index>(kFusedFloats / length, 1);
  for (Index line = 0; line < block.lines; line += lines) {
    for (Index column = 0; column < block.length; column += length) {
      NormBlock part = block;
      part.streams = false;
      part.lines = std::min(lines, block.lines - line);
      part.length = std::min(length, block.length - column);
      part.in += line * block.in_step + column;
      part.out += line * block.out_step + column;
      if (!schedule_.by_column) {
        for (const float** const each : {&part.center, &part.scale, &part.shift}) *each += line;
      }
      body(part);
    }
  }
}

// Writes the gradient before the activation to the block's `out`.
void Unit::gate(const Data& data, const Fusion& fusion, const NormBlock& block) const {
  NormBlock forward = block;
  forward.grad = nullptr;
  for_each_part(forward, [&](const NormBlock& part) {
    const Index offset = part.out - fusion.gated;
    if (fusion.output == nullptr) kernels_.apply(part);
    map_block(*schedule_.table, *fusion.activation, part,
              fusion.output == nullptr ? part.out : fusion.output + offset, data.grad + offset);
  });
}

void Unit::reduce(const Data& data, const Fusion& fusion) {
  const Schedule& s = schedule_;
  const Index split_sums = round_up(s.unit_channels, kLineFloats / 2);
  const int kinds = data.grad != nullptr ? 3 : 2;
  widen(center);
  if (fusion.gated != nullptr) {
    for (float* const coefficients : {scale, shift}) widen(coefficients);
  }
  for_each_patch(false, [&](Index split, const Patch& patch, const Scratch& scratch) {
    const Index first = split * split_sums;
    for (int k = 0; k < kinds; ++k) {
      std::fill_n(sums[k] + first + patch.channels.begin - channels.begin, patch.channels.size(),
                  0.0);
    }
    for_each_block(data, patch, scratch, [&](NormBlock block, Range local) {
      if (fusion.gated != nullptr) {
        block.out = fusion.gated + (block.grad - data.grad);
        gate(data, fusion, block);
        block.grad = block.out;
      }
      kernels_.reduce(block);
      for (int k = 0; k < kinds; ++k) {
        add_columns(block.sums[k], s.by_column ? block.length : block.lines, s.spread, local.size(),
                    sums[k] + first + local.begin);
      }
    });
  });
  for (int k = 0; k < kinds; ++k) {
    for (Index split = 1; split < s.splits; ++split) {
      for (Index c = 0; c < channels.size(); ++c) sums[k][c] += sums[k][split * split_sums + c];
    }
  }
}

void Unit::apply(const Data& data, const Fusion& fusion) {
  for (float* const coefficients : {center, scale, shift}) widen(coefficients);
  if (data.in != nullptr && data.grad != nullptr) widen(grad_scale);
  const bool follows_reduce = schedule_.kind != NormKind::kRunning;
  for_each_patch(follows_reduce, [&](Index, const Patch& patch, const Scratch& scratch) {
    for_each_block(data, patch, scratch, [&](const NormBlock& block, Range) {
      if (!fusion.activation && fusion.residual == nullptr) return kernels_.apply(block);
      for_each_part(block, [&](const NormBlock& part) {
        kernels_.apply(part);
        if (fusion.residual != nullptr) {
          map_block(*schedule_.table, {MapFunction::kAdd}, part, part.out,
                    fusion.residual + (part.out - data.out));
        }
        if (fusion.activation)
          map_block(*schedule_.table, *fusion.activation, part, part.out, part.out);
      });
    });
  });
}

}  // namespace cliffless::norm
