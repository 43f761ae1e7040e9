// A task takes one tile through all steps, so the values between them stay in cache.

#include "cpu/map/plan.h"

#include "base/text.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/map.h"

namespace cliffless {
namespace {

using namespace blocking::map;
using grid::kInner;

constexpr int kRows = kInner - 1;

// The axes of a map's tensors, in the order of its loops.
struct Layout {
  grid::Sizes size;
  std::vector<grid::Sizes> steps;
};

class Map final : public TaskOperation<Map> {
 public:
  Map(const MapProblem& problem, const Layout& layout, const cost::Model& model)
      : table_(model.table()),
        type_(problem.type),
        inputs_(problem.inputs),
        steps_(problem.steps),
        values_(static_cast<std::size_t>(inputs_) + steps_.size()),
        tiles_(layout.size) {
    for (std::size_t tensor = 0; tensor < layout.steps.size(); ++tensor) {
      const bool is_input = std::cmp_less(tensor, inputs_);
      const Index step = layout.steps[tensor][kInner];
      Value& value = values_.at(is_input ? tensor : problem.results[tensor - inputs_]);
      value = {static_cast<int>(tensor), layout.steps[tensor],
               step == 1 || (is_input && step == 0) || layout.size[kInner] == 1};
      if (layout.size[kInner] == 1) value.steps[kInner] = 1;
      if (is_short(type_)) value.is_in_place = false;
    }
    cut();
    const double floats = real(grid::volume(tiles_.total));
    workers_ = model.useful_workers(floats * real(std::ssize(steps_)) * model.activation() /
                                    real(table_.lanes));
  }

  std::string describe() const override {
    return text(counted(std::ssize(steps_), "step"), is_staged_ ? ", staged, " : ", ",
                counted(tasks(), "task"));
  }

  Index tasks() const { return tiles_.count(); }

  struct Scratch {
    Scratch(const Map& self, Arena& arena)
        : buffers(arena.take<float>(self.buffer_count_ * self.buffer_floats_)),
          places(arena.take<Place>(std::ssize(self.values_))) {}

    struct Place {
      float* data;
      Index row_step;
      Index column_step;
    };

    float* buffers;
    Place* places;  // Of each value, for the tile at hand.
  };

  void compute(Tensors tensors, Index task, Scratch& scratch) const {
    compute_tile(tensors, tiles_.at(task), scratch);
  }

  // `box` has the axes of the layout.
  void compute_box(Tensors tensors, grid::Box box, Scratch& scratch) const {
    std::swap(box[row_axis_], box[kRows]);
    grid::Tiles parts(grid::size_of(box));
    const Index columns = std::min(parts.total[kInner], tiles_.size[kInner]);
    parts.size = {1, 1, 1, std::min(parts.total[kRows], buffer_floats_ / columns), columns};
    for (Index index = 0, count = parts.count(); index < count; ++index) {
      grid::Box tile = parts.at(index);
      for (int axis = 0; axis < grid::kAxes; ++axis) {
        tile[axis] = {box[axis].begin + tile[axis].begin, box[axis].begin + tile[axis].end};
      }
      compute_tile(tensors, tile, scratch);
    }
  }

  void compute_tile(Tensors tensors, const grid::Box& box, Scratch& scratch) const {
    const grid::Sizes size = grid::size_of(box);
    const grid::Sizes dense = grid::dense_steps(size);
    const auto in_tensor = [&](const Value& value) {
      return stepped(tensors[value.tensor], type_, grid::offset(box, value.steps));
    };
    float* buffer = scratch.buffers;
    for (int index = 0; index < std::ssize(values_); ++index) {
      const Value& value = values_[index];
      Scratch::Place& place = scratch.places[index];
      if (value.is_in_place) {
        place = {in_tensor(value), value.steps[kRows], value.steps[kInner]};
      } else {
        place = {std::exchange(buffer, buffer + buffer_floats_), dense[kRows], 1};
      }
      if (index >= inputs_) {
        const MapStep& step = steps_[index - inputs_];
        const auto operand = [&](int of) {
          const Scratch::Place& at = scratch.places[of];
          return kernels::MapOperand{at.data, at.row_step, at.column_step};
        };
        table_.map({step.function, operand(step.a), operand(step.b), place.data, place.row_step,
                    size[kRows], size[kInner], step.alpha, step.beta});
      }
      if (!value.is_staged()) continue;
      if (index < inputs_) {
        kernels::convert(table_, size, {in_tensor(value), type_, value.steps},
                         {place.data, NumberType::kFloat32, dense});
      } else {
        kernels::convert(table_, size, {place.data, NumberType::kFloat32, dense},
                         {in_tensor(value), type_, value.steps});
      }
    }
  }

 private:
  struct Value {
    int tensor = -1;  // If the caller has it.
    grid::Sizes steps{};
    bool is_in_place = false;

    bool is_staged() const { return tensor >= 0 && !is_in_place; }
  };

  // A tile has two axes. Its rows go along the axis on which a staged tensor is dense.
  void cut() {
    const auto staged = std::ranges::find_if(values_, &Value::is_staged);
    is_staged_ = staged != values_.end();
    bool transposes = false;
    for (int axis = 0; is_staged_ && axis < kInner && !transposes; ++axis) {
      transposes = staged->steps[axis] == 1 && staged->steps[kInner] != 1;
      if (!transposes) continue;
      row_axis_ = axis;
      std::swap(tiles_.total[axis], tiles_.total[kRows]);
      for (Value& value : values_) std::swap(value.steps[axis], value.steps[kRows]);
    }
    tiles_.size = {1, 1, 1, 1, 1};
    if (grid::volume(tiles_.total) == 0) return;
    const Index least_rows = transposes ? std::min(kTransposedRows, tiles_.total[kRows]) : 1;
    const Index columns = even_piece(tiles_.total[kInner], kTileFloats / least_rows, kLineFloats);
    tiles_.size[kInner] = columns;
    tiles_.size[kRows] =
        even_piece(tiles_.total[kRows], kTileFloats / columns, transposes ? kLineFloats : 1);
    buffer_count_ = std::ranges::count(values_, false, &Value::is_in_place);
    buffer_floats_ = odd_lines(grid::volume(tiles_.size));
  }

  const kernels::Table& table_;
  NumberType type_;
  int inputs_;
  std::vector<MapStep> steps_;
  std::vector<Value> values_;
  grid::Tiles tiles_;
  bool is_staged_ = false;
  int row_axis_ = kRows;  // Of the layout.
  Index buffer_count_ = 0;
  Index buffer_floats_ = 0;
};

class MapByBoxes final : public BoxMap {
 public:
  MapByBoxes(const MapProblem& problem, const grid::Order& order, const Layout& layout,
             const cost::Model& model)
      : order_(order), map_(problem, layout, model), bytes_(bytes_of<Map::Scratch>(map_)) {}

  Index worker_bytes() const override { return bytes_; }

  void run(Operation::Tensors tensors, const grid::Box& box, Arena arena) const override {
    Map::Scratch scratch(map_, arena);
    map_.compute_box(tensors, grid::reordered(box, order_), scratch);
  }

 private:
  grid::Order order_;
  Map map_;
  Index bytes_;
};

}  // namespace

std::unique_ptr<Operation> plan_map(const MapProblem& problem,
                                    const std::vector<grid::Shape>& strides,
                                    const cost::Model& model) {
  int made = problem.inputs;
  for (const MapStep& step : problem.steps) {
    ensure(std::min(step.a, step.b) >= 0 && std::max(step.a, step.b) < made++,
           "a step takes earlier values");
  }
  ensure(!problem.results.empty() && strides.size() == problem.inputs + problem.results.size(),
         "each tensor of a map has strides");
  const grid::Merged merged(problem.shape, strides, problem.inputs);
  return std::make_unique<Map>(problem, Layout{merged.size, merged.steps}, model);
}

std::unique_ptr<BoxMap> plan_box_map(const MapProblem& problem, const grid::Sizes& size,
                                     const std::vector<grid::Sizes>& steps,
                                     const cost::Model& model) {
  const grid::Order order = grid::memory_order(size, steps.back());
  Layout layout{grid::reordered(size, order)};
  for (const grid::Sizes& each : steps) layout.steps.push_back(grid::reordered(each, order));
  return std::make_unique<MapByBoxes>(problem, order, layout, model);
}

}  // namespace cliffless
