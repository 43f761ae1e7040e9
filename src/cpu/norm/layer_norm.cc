// A task takes a few rows at a time. Rows that are not dense, as when the channels of a
// channels-first tensor are normalised, are transposed in cache.

#include "cpu/norm/layer_norm.h"

#include <numeric>

#include "base/text.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/layer_norm.h"
#include "cpu/slabs/slabs.h"

namespace cliffless {
namespace {

using namespace blocking::layer_norm;
using grid::kInner;

constexpr int kRows = kInner - 1;
enum Which : int { kInput, kOutput, kGradInput, kStatistics };

// The tiles of a pass, and how each tensor's rows reach the kernel.
class Rows {
 public:
  Rows(const LayerNormLayout& layout, const kernels::Table& table)
      : table_(table), type_(layout.type), tiles_({}) {
    if (layout.shape.empty() || layout.shape.back() < 1) fail("layer norm: a row has no values");
    const auto but_last = [](const grid::Shape& of) {
      return grid::Shape(of.begin(), of.end() - 1);
    };
    const std::array all{layout.input, layout.output,
                         layout.grad_input.empty() ? layout.output : layout.grad_input};
    const grid::Shape outer = but_last(layout.shape);
    std::vector<grid::Shape> strides;
    for (const grid::Shape& each : all) {
      ensure(each.size() == layout.shape.size(), "each axis has a stride");
      strides.push_back(but_last(each));
    }
    grid::Shape& statistics = strides.emplace_back(outer.size(), 1);
    for (std::size_t axis = outer.size(); axis-- > 1;) {
      statistics[axis - 1] = statistics[axis] * outer[axis];
    }
    const grid::Merged merged(outer, strides, kStatistics, kInner);
    const auto with_last = [](const grid::Sizes& of, Index last) {
      return grid::Sizes{of[1], of[2], of[3], of[4], last};
    };
    tiles_.total = with_last(merged.size, layout.shape.back());
    for (int which = kInput; which <= kStatistics; ++which) {
      const bool is_dense = which == kStatistics || width() == 1;
      steps_[which] = with_last(merged.steps[which], is_dense ? 1 : all[which].back());
      is_staged_ |= steps_[which][kInner] != 1;
    }
    const Index rows = std::max<Index>(tiles_.total[kRows], 1);
    const Index most = (is_staged_ ? kStagedTileFloats : kTileFloats) / width();
    const Index unit = is_staged_ && width() <= kStagedTileFloats ? kLineFloats : 1;
    tiles_.size = {1, 1, 1, even_piece(rows, most, unit), width()};
  }

  const grid::Tiles& tiles() const { return tiles_; }
  Index width() const { return tiles_.total[kInner]; }
  Index floats() const { return grid::volume(tiles_.total); }
  std::string describe() const { return is_staged_ ? "row by row, staged" : "row by row"; }

  // Where the kernel finds one tensor's rows.
  struct Place {
    float* data;
    Index step;
  };

  float* take_buffer(Which which, Arena& arena) const {
    return arena.take<float>(is_dense(which) ? 0 : tiles_.size[kRows] * pitch());
  }

  Place place(Which which, const grid::Box& box, float* tensor, float* buffer) const {
    if (tensor == nullptr) return {};
    if (!is_dense(which)) return {buffer, pitch()};
    return {tensor + grid::offset(box, steps_[which]), steps_[which][kRows]};
  }

  Place load(Which which, const grid::Box& box, float* tensor, float* buffer) const {
    if (!is_dense(which)) {
      kernels::convert(table_, grid::size_of(box),
                       {start(which, box, tensor), type_, steps_[which]},
                       {buffer, NumberType::kFloat32, {0, 0, 0, pitch(), 1}});
    }
    return place(which, box, tensor, buffer);
  }

  void store(Which which, const grid::Box& box, float* tensor, const float* buffer) const {
    if (is_dense(which) || tensor == nullptr) return;
    kernels::convert(table_, grid::size_of(box),
                     {buffer, NumberType::kFloat32, {0, 0, 0, pitch(), 1}},
                     {start(which, box, tensor), type_, steps_[which]});
  }

 private:
  bool is_dense(Which which) const {
    return steps_[which][kInner] == 1 && (which == kStatistics || !is_short(type_));
  }
  float* start(Which which, const grid::Box& box, float* tensor) const {
    return stepped(tensor, type_, grid::offset(box, steps_[which]));
  }
  Index pitch() const { return odd_lines(width()); }

  const kernels::Table& table_;
  NumberType type_;
  grid::Tiles tiles_;
  std::array<grid::Sizes, kStatistics + 1> steps_{};
  bool is_staged_ = false;
};

class Forward final : public TaskOperation<Forward> {
 public:
  Forward(const LayerNormLayout& layout, double epsilon, const cost::Model& model)
      : table_(model.table()), rows_(layout, table_), epsilon_(static_cast<float>(epsilon)) {
    workers_ = model.useful_workers(4 * model.sweep(real(rows_.floats())));
  }

  std::string describe() const override {
    return text(rows_.describe(), ", ", counted(tasks(), "task"));
  }
  Index tasks() const { return rows_.tiles().count(); }

  struct Scratch {
    Scratch(const Forward& self, Arena& arena)
        : input(self.rows_.take_buffer(kInput, arena)),
          output(self.rows_.take_buffer(kOutput, arena)),
          mean(arena.take<float>(self.rows_.tiles().size[kRows])),
          inverse_deviation(arena.take<float>(self.rows_.tiles().size[kRows])) {}

    float* input;
    float* output;
    float* mean;
    float* inverse_deviation;
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    const grid::Box box = rows_.tiles().at(task);
    const Rows::Place in = rows_.load(kInput, box, tensors[0], scratch.input);
    const Rows::Place out = rows_.place(kOutput, box, tensors[3], scratch.output);
    const auto statistics = [&](float* tensor, float* otherwise) {
      return tensor != nullptr ? rows_.place(kStatistics, box, tensor, nullptr).data : otherwise;
    };
    table_.layer_norm->forward(
        {.in = in.data,
         .out = out.data,
         .in_step = in.step,
         .out_step = out.step,
         .rows = box[kRows].size(),
         .width = rows_.width(),
         .weight = tensors[1],
         .bias = tensors[2],
         .epsilon = epsilon_,
         .mean = statistics(tensors[4], scratch.mean),
         .inverse_deviation = statistics(tensors[5], scratch.inverse_deviation)});
    rows_.store(kOutput, box, tensors[3], scratch.output);
  }

 private:
  const kernels::Table& table_;
  Rows rows_;
  float epsilon_;
};

// Each task is one split of the tiles, with sums of its own. Those are then added in order.
class Backward final : public TaskOperation<Backward> {
 public:
  Backward(const LayerNormLayout& layout, const cost::Model& model)
      : table_(model.table()), rows_(layout, table_), sums_step_(2 * odd_lines(rows_.width())) {
    const Index affordable = rows_.floats() / rows_.width() / kSplitRows;
    splits_ = std::min({rows_.tiles().count(), ceil_div(rows_.floats(), kSplitFloats),
                        std::clamp(affordable, kFewestSplits, kMostSplits)});
    splits_ = std::max<Index>(splits_, 1);
    workers_ = model.useful_workers(6 * model.sweep(real(rows_.floats())));
  }

  std::string describe() const override {
    return text(rows_.describe(), ", ", counted(tasks(), "task"));
  }
  Index tasks() const { return splits_; }

  std::size_t workspace_bytes() const override {
    return TaskOperation::workspace_bytes() + sums_bytes();
  }

  void run(Tensors tensors, const Resources& resources) const override {
    const bool has_sums = tensors[6] != nullptr || tensors[7] != nullptr;
    float* const sums = has_sums ? Arena(resources.workspace.data()).take<float>(0) : nullptr;
    const std::array with_sums{tensors[0], tensors[1], tensors[2], tensors[3],
                               tensors[4], tensors[5], sums};
    TaskOperation::run(with_sums, {resources.workspace.subspan(sums_bytes()), resources.executor});
    const KernelFloatMode mode;
    for (const int half : {0, 1}) {
      if (tensors[6 + half] == nullptr) continue;
      table_.sum_rows(
          {sums + half * sums_step_ / 2, sums_step_, splits_, rows_.width(), tensors[6 + half]});
    }
  }

  struct Scratch {
    Scratch(const Backward& self, Arena& arena)
        : input(self.rows_.take_buffer(kInput, arena)),
          grad(self.rows_.take_buffer(kOutput, arena)),
          grad_input(self.rows_.take_buffer(kGradInput, arena)) {}

    float* input;
    float* grad;
    float* grad_input;
  };

  void compute(Tensors tensors, Index split, Scratch& scratch) const {
    kernels::LayerNormRows args{.width = rows_.width(), .weight = tensors[4]};
    if (tensors[6] != nullptr) {
      args.weight_sums = tensors[6] + split * sums_step_;
      args.bias_sums = args.weight_sums + sums_step_ / 2;
      std::fill_n(args.weight_sums, sums_step_, 0.0f);
    }
    const Range tiles = even_part(split, splits_, rows_.tiles().count());
    for (Index tile = tiles.begin; tile < tiles.end; ++tile) {
      const grid::Box box = rows_.tiles().at(tile);
      const auto set = [](auto& data, Index& step, Rows::Place place) {
        data = place.data;
        step = place.step;
      };
      set(args.grad, args.grad_step, rows_.load(kOutput, box, tensors[0], scratch.grad));
      set(args.in, args.in_step, rows_.load(kInput, box, tensors[1], scratch.input));
      set(args.out, args.out_step, rows_.place(kGradInput, box, tensors[5], scratch.grad_input));
      args.mean = rows_.place(kStatistics, box, tensors[2], nullptr).data;
      args.inverse_deviation = rows_.place(kStatistics, box, tensors[3], nullptr).data;
      args.rows = box[kRows].size();
      table_.layer_norm->backward(args);
      rows_.store(kGradInput, box, tensors[5], scratch.grad_input);
    }
  }

 private:
  std::size_t sums_bytes() const {
    return static_cast<std::size_t>(splits_ * sums_step_ * kFloatBytes + kLineBytes);
  }

  const kernels::Table& table_;
  Rows rows_;
  Index sums_step_;
  Index splits_ = 1;
};

// `roles` has a letter for each tensor: w for a vector like the weight, s for statistics, and x for
// any other. Those of results are capitals.
std::unique_ptr<Operation> with_vectors_widened(std::unique_ptr<Operation> operation,
                                                std::string_view roles,
                                                const LayerNormLayout& layout,
                                                const cost::Model& model) {
  if (!is_short(layout.vector_type)) return operation;
  const Index rows =
      std::reduce(layout.shape.begin(), layout.shape.end() - 1, Index{1}, std::multiplies());
  std::vector<slabs::Operand> operands;
  slabs::Slab slab{{}, std::move(operation)};
  for (const char role : roles) {
    using enum slabs::Use;
    const slabs::Use use = role == 'x' ? kAsItIs : role == 'w' || role == 's' ? kRead : kWritten;
    operands.push_back(
        {use, layout.vector_type, {role == 's' || role == 'S' ? rows : layout.shape.back()}, {1}});
    slab.windows.push_back(slabs::whole(operands.back()));
  }
  return slabs::plan(operands, {slab}, model);
}

}  // namespace

std::unique_ptr<Operation> plan_layer_norm(const LayerNormLayout& layout, double epsilon,
                                           const cost::Model& model) {
  return with_vectors_widened(std::make_unique<Forward>(layout, epsilon, model), "xwwxSS", layout,
                              model);
}

std::unique_ptr<Operation> plan_layer_norm_backward(const LayerNormLayout& layout,
                                                    const cost::Model& model) {
  return with_vectors_widened(std::make_unique<Backward>(layout, model), "xxsswxWW", layout, model);
}

}  // namespace cliffless
