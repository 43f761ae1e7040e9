// A task takes a few samples through all steps and back, so workers never meet. It keeps nothing
// between calls: each derivative runs the forward pass again.

#include "cpu/rnn/generic.h"

#include "base/text.h"
#include "cpu/kernels/generic.h"

namespace cliffless::rnn {
namespace {

using namespace blocking::rnn;

enum Operand : std::uint8_t { kDrives, kHidden, kCell, kWeight, kBias };
constexpr int kOutputGrads = 5;
constexpr int kTangents = 7;
constexpr int kOutputs = 12;
constexpr int kGrads = 14;
constexpr int kMask = 19;

template <class T>
class Generic final : public Operation {
 public:
  Generic(const GenericProblem& problem, const cost::Model& model)
      : kernels_(*model.table().generic),
        problem_(problem),
        gates_(RnnProblem{problem.cell}.gates()),
        units_(round_up(problem.hidden, kLineBytes / Index{sizeof(T)})),
        width_(gates_ * units_),
        planes_(problem.order == 2 ? 2 : 1),
        samples_(
            even_piece(problem.batch, std::clamp(problem.batch / 2, Index{1}, kGenericSamples))),
        tasks_(std::min(ceil_div(problem.batch, samples_), kGenericSplits)),
        kept_(problem.order == 0 ? 1 : problem.steps) {
    const double products = real(problem.steps * problem.batch) * real(width_ * (units_ + 64));
    workers_ = static_cast<int>(
        std::min<Index>(model.useful_workers(model.arithmetic(2 * products)), tasks_));
    for (Index k = 0; k < gates_ * problem.hidden; ++k) {
      gate_terms_.push_back(k / problem.hidden * units_ + k % problem.hidden);
      matrix_rows_.push_back(k * units_);
    }
    for (Index k = 0; k < problem.hidden; ++k) transposed_rows_.push_back(k * pitch());
    for (Index k = 0; k < kChunkRows; ++k) record_rows_.push_back(k * record_step());
  }

  std::string describe() const override {
    return text(problem_.order == 2 ? "dual numbers, " : "", "split by samples, ",
                counted(tasks_, "task"));
  }

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(bytes_of<Shared>(*this) + workers_ * bytes_of<Scratch>(*this));
  }

  void run(Tensors tensors, const Resources& resources) const override {
    Arena arena(resources.workspace.data());
    const Shared shared(*this, arena);
    const Team team(resources.executor, workers_);
    team.for_each(planes_, [&](Index plane) { pack(tensors, plane, shared); });
    team.share(tasks_, [&](int worker, TaskQueue& queue) {
      Arena own = arena.for_worker(worker, bytes_of<Scratch>(*this));
      const Scratch scratch(*this, own);
      for (Index task = 0; queue.claim(task);) {
        T* const sums = shared.sums + task * sums_size();
        std::fill_n(sums, sums_size(), T{0});
        for (Index first = task * samples_; first < problem_.batch; first += tasks_ * samples_) {
          const Block block{tensors, shared, scratch, first,
                            std::min(samples_, problem_.batch - first)};
          forward(block);
          if (problem_.order > 0) backward(block, sums);
        }
      }
    });
    if (problem_.order > 0) add_splits(tensors, shared);
  }

  // A record holds one step of one sample: two sets of gates, the state before the step, and the
  // gradient that is carried back, and then the tangents of all that.
  Index record_size() const { return 2 * width_ + 4 * units_; }
  Index record_step() const { return planes_ * record_size() + kLineBytes / Index{sizeof(T)}; }
  Index pitch() const { return odd_lines(width_ * Index{sizeof(T)} / 4) * 4 / Index{sizeof(T)}; }
  Index transposed_size() const { return (problem_.hidden + 1) * pitch(); }  // With the bias.
  Index matrix_size() const { return gates_ * problem_.hidden * units_; }
  Index sums_size() const { return problem_.order > 0 ? transposed_size() : 0; }

  struct Shared {
    Shared(const Generic& self, Arena& arena)
        : transposed(arena.take<T>(self.planes_ * self.transposed_size())),
          matrix(arena.take<T>(self.problem_.order > 0 ? self.planes_ * self.matrix_size() : 0)),
          sums(arena.take<T>(self.tasks_ * self.sums_size())) {}

    T* transposed;
    T* matrix;
    T* sums;
  };

  struct Scratch {
    Scratch(const Generic& self, Arena& arena)
        : records(arena.take<T>((self.kept_ + 1) * self.samples_ * self.record_step())) {}

    T* records;
  };

 private:
  static constexpr Index kChunkRows = 128;

  struct Block {
    Tensors tensors;
    const Shared& shared;
    const Scratch& scratch;
    Index first;
    Index samples;
  };

  static T* get(Tensors tensors, int index) { return reinterpret_cast<T*>(tensors[index]); }
  static T* operand(Tensors tensors, Operand which, Index plane) {
    return get(tensors, which + (plane == 1 ? kTangents : 0));
  }

  T* record(const Block& block, Index step, Index sample = 0) const {
    return block.scratch.records + (step % (kept_ + 1) * block.samples + sample) * record_step();
  }
  T* state_in(T* record) const { return record + 2 * width_; }
  T* carry_in(T* record) const { return state_in(record) + 2 * units_; }

  // Both move row `row` of a tensor, in `parts` of the hidden size, to or from its padded form.
  void read(const T* tensor, Index row, Index parts, T* to) const {
    std::fill_n(to, parts * units_, T{0});
    for (Index part = 0; tensor != nullptr && part < parts; ++part) {
      std::copy_n(tensor + (row * parts + part) * problem_.hidden, problem_.hidden,
                  to + part * units_);
    }
  }

  void write(const T* from, Index row, Index parts, T* tensor) const {
    from += (planes_ - 1) * record_size();
    for (Index part = 0; tensor != nullptr && part < parts; ++part) {
      std::copy_n(from + part * units_, problem_.hidden,
                  tensor + (row * parts + part) * problem_.hidden);
    }
  }

  void pack(Tensors tensors, Index plane, const Shared& shared) const {
    const T* const weight = operand(tensors, kWeight, plane);
    T* const transposed = shared.transposed + plane * transposed_size();
    std::fill_n(transposed, transposed_size(), T{0});
    read(operand(tensors, kBias, plane), 0, gates_, transposed + problem_.hidden * pitch());
    for (Index row = 0; row < gates_ * problem_.hidden; ++row) {
      if (problem_.order > 0)
        read(weight, row, 1, shared.matrix + plane * matrix_size() + row * units_);
      for (Index k = 0; weight != nullptr && k < problem_.hidden; ++k) {
        transposed[k * pitch() + gate_terms_[row]] = weight[row * problem_.hidden + k];
      }
    }
  }

  // Adds the terms of the product rule to `c`. An operand's tangent lies so far after it, and one
  // that lies 0 after it is zero.
  void add_tangent(kernels::Product<T> args, Index a_apart, Index b_apart) const {
    args.a += a_apart;
    kernels_.product(args);
    args.a -= a_apart;
    args.b += b_apart;
    if (b_apart != 0) kernels_.product(args);
  }

  void multiply(const Block& block, kernels::Product<T> args, Index weight_apart) const {
    kernels_.product(args);
    args.c += record_size();
    const bool has_tangent = operand(block.tensors, kWeight, 1) != nullptr;
    if (planes_ == 2) add_tangent(args, record_size(), has_tangent ? weight_apart : 0);
  }

  bool counts(const Block& block, Index step, Index sample) const {
    const auto* const mask = reinterpret_cast<const std::uint8_t*>(block.tensors[kMask]);
    return mask == nullptr || mask[step * problem_.batch + block.first + sample] != 0;
  }

  kernels::GenericStep<T> step_of(const Block& block, Index step, Index sample) const {
    using enum kernels::GenericCell;
    T* const own = record(block, step, sample);
    return {std::array{kLstm, kGru, kGru, kTanh, kRelu}[static_cast<std::size_t>(problem_.cell)],
            units_,
            (planes_ - 1) * record_size(),
            own,
            own + width_,
            state_in(own),
            state_in(record(block, step + 1, sample)),
            carry_in(record(block, 0, sample))};
  }

  // Calls body(sample, its number in the batch, the plane, and its offset in a record).
  template <class Body>
  void for_each_plane(const Block& block, const Body& body) const {
    for (Index sample = 0; sample < block.samples; ++sample) {
      for (Index plane = 0; plane < planes_; ++plane)
        body(sample, block.first + sample, plane, plane * record_size());
    }
  }

  void forward(const Block& block) const {
    for_each_plane(block, [&](Index sample, Index row, Index plane, Index at) {
      T* const state = state_in(record(block, 0, sample)) + at;
      read(operand(block.tensors, kHidden, plane), row, 1, state);
      read(operand(block.tensors, kCell, plane), row, 1, state + units_);
    });
    for (Index step = 0; step < problem_.steps; ++step) {
      for_each_plane(block, [&](Index sample, Index row, Index plane, Index at) {
        T* const own = record(block, step, sample) + at;
        read(operand(block.tensors, kDrives, plane), step * problem_.batch + row, gates_, own);
        const T* const bias = block.shared.transposed + (plane + 1) * transposed_size() - pitch();
        std::copy_n(bias, width_, own + width_);
      });
      T* const first = record(block, step);
      multiply(block,
               {state_in(first), record_step(), gate_terms_.data(), block.shared.transposed,
                transposed_rows_.data(), first + width_, record_step(), block.samples, width_,
                problem_.hidden, true},
               transposed_size());
      for (Index sample = 0; sample < block.samples; ++sample) {
        const kernels::GenericStep<T> args = step_of(block, step, sample);
        if (counts(block, step, sample)) {
          kernels_.forward(args);
        } else {
          for (const Index at : {Index{0}, args.tangent})
            std::copy_n(args.previous + at, 2 * units_, args.state + at);
        }
        const Index row = block.first + sample;
        write(args.state, step * problem_.batch + row, 1, get(block.tensors, kOutputs));
        if (step + 1 == problem_.steps)
          write(args.state + units_, row, 1, get(block.tensors, kOutputs + 1));
      }
    }
  }

  void backward(const Block& block, T* sums) const {
    for_each_plane(block, [&](Index sample, Index row, Index plane, Index at) {
      T* const carry = carry_in(record(block, 0, sample)) + at;
      read(nullptr, row, 1, carry);
      read(plane == 0 ? get(block.tensors, kOutputGrads + 1) : nullptr, row, 1, carry + units_);
    });
    const T* const grads = get(block.tensors, kOutputGrads);
    for (Index step = problem_.steps - 1; step >= 0; --step) {
      for (Index sample = 0; sample < block.samples; ++sample) {
        const kernels::GenericStep<T> args = step_of(block, step, sample);
        const Index row = step * problem_.batch + block.first + sample;
        for (Index k = 0; grads != nullptr && k < problem_.hidden; ++k)
          args.carry[k] += grads[row * problem_.hidden + k];
        if (counts(block, step, sample)) {
          kernels_.backward(args);
        } else {
          for (const Index at : {Index{0}, args.tangent})
            std::fill_n(args.drives + at, 2 * width_, T{0});
        }
        write(args.drives, row, gates_, get(block.tensors, kGrads + kDrives));
        T* const of_bias = sums + problem_.hidden * pitch();
        std::transform(of_bias, of_bias + width_, args.sums + args.tangent, of_bias, std::plus());
      }
      multiply(block,
               {record(block, step) + width_, record_step(), gate_terms_.data(),
                block.shared.matrix, matrix_rows_.data(), carry_in(record(block, 0)), record_step(),
                block.samples, units_, gates_ * problem_.hidden, true},
               matrix_size());
    }
    for (Index sample = 0; sample < block.samples; ++sample) {
      const T* const carry = carry_in(record(block, 0, sample));
      write(carry, block.first + sample, 1, get(block.tensors, kGrads + kHidden));
      write(carry + units_, block.first + sample, 1, get(block.tensors, kGrads + kCell));
    }
    if (get(block.tensors, kGrads + kWeight) == nullptr) return;
    const Index rows = problem_.steps * block.samples;
    for (Index row = 0; row < rows; row += kChunkRows) {
      T* const first = block.scratch.records + row * record_step();
      const kernels::Product<T> args{state_in(first),
                                     1,
                                     record_rows_.data(),
                                     first + width_,
                                     record_rows_.data(),
                                     sums,
                                     pitch(),
                                     problem_.hidden,
                                     width_,
                                     std::min(kChunkRows, rows - row),
                                     true};
      planes_ == 2 ? add_tangent(args, record_size(), record_size()) : kernels_.product(args);
    }
  }

  void add_splits(Tensors tensors, const Shared& shared) const {
    const KernelFloatMode mode;
    T* const sums = shared.sums;
    for (Index task = 1; task < tasks_; ++task) {
      std::transform(sums, sums + sums_size(), sums + task * sums_size(), sums, std::plus());
    }
    T* const weight = get(tensors, kGrads + kWeight);
    T* const bias = get(tensors, kGrads + kBias);
    for (Index row = 0; row < gates_ * problem_.hidden; ++row) {
      const T* const column = sums + gate_terms_[row];
      for (Index k = 0; weight != nullptr && k < problem_.hidden; ++k)
        weight[row * problem_.hidden + k] = column[k * pitch()];
      if (bias != nullptr) bias[row] = column[problem_.hidden * pitch()];
    }
  }

  const kernels::GenericKernelsOf<T>& kernels_;
  GenericProblem problem_;
  Index gates_;
  Index units_;  // The hidden size, padded.
  Index width_;
  Index planes_;   // Values, and perhaps tangents.
  Index samples_;  // That go together.
  Index tasks_;
  Index kept_;  // Steps whose records are kept.
  int workers_ = 1;
  std::vector<Index> gate_terms_;  // Where each row of the weight has its gate. The first count up.
  std::vector<Index> matrix_rows_;
  std::vector<Index> transposed_rows_;
  std::vector<Index> record_rows_;
};

}  // namespace

std::unique_ptr<Operation> plan_generic(const GenericProblem& problem, const cost::Model& model) {
  ensure(std::min({problem.steps, problem.batch, problem.hidden}) > 0 &&
             problem.cell != RnnCell::kGruResetBefore,
         "a generic recurrence has a usual cell, and something to compute");
  if (problem.type == NumberType::kFloat64)
    return std::make_unique<Generic<double>>(problem, model);
  return std::make_unique<Generic<float>>(problem, model);
}

}  // namespace cliffless::rnn
