// bfloat16 and float16, in slabs of samples or of rows. Each slab is a small float32 problem of its
// own, so every schedule serves these types too.

#include <map>

#include "cpu/conv/types/plans.h"
#include "cpu/slabs/slabs.h"

namespace cliffless::conv {
namespace {

enum Which : std::uint8_t { kInput, kWeight, kBias, kOutput };

// A pass in the terms of a plain convolution, which goes down from its large end to its small one.
struct Ends {
  Ends(const ConvProblem& problem, ConvPass pass)
      : large(problem.transposed ? kOutput : kInput),
        small(problem.transposed ? kInput : kOutput),
        goes_up(pass == (problem.transposed ? ConvPass::kForward : ConvPass::kGradInput)),
        cut(pass == ConvPass::kGradBias ? kOutput
            : goes_up                   ? large
                                        : small) {}

  Which large;
  Which small;
  bool goes_up;
  Which cut;  // The tensor that slabs share out. The other end's windows overlap.
};

Index extent_of(const ConvAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

// Makes `axis` that of some rows of the small end, and returns the rows that they read.
Range go_down(ConvAxis& axis, Range rows, Index sources) {
  const Range reach{rows.begin * axis.stride - axis.pad_begin,
                    (rows.end - 1) * axis.stride - axis.pad_begin + extent_of(axis)};
  const Index first = std::max<Index>(reach.begin, 0);
  const Range read{first, std::clamp(reach.end, first + 1, sources)};
  axis = {read.size(),   axis.kernel,         axis.stride,
          axis.dilation, first - reach.begin, std::max<Index>(reach.end - read.end, 0)};
  return read;
}

// The same for rows of the large end, as an axis of a transposed convolution.
Range go_up(ConvAxis& axis, Range rows, Index sources) {
  const Index start = rows.begin + axis.pad_begin;
  const Index first =
      std::clamp<Index>(floor_div(start - extent_of(axis) + 1, axis.stride), 0, sources - 1);
  const Range read{first, std::min(sources, (start + rows.size() - 1) / axis.stride + 1)};
  const Index crop = start - first * axis.stride;
  const Index excess = (read.size() - 1) * axis.stride + extent_of(axis) - crop - rows.size();
  axis = {read.size(),
          axis.kernel,
          axis.stride,
          axis.dilation,
          crop,
          std::max<Index>(excess, 0),
          std::max<Index>(-excess, 0)};
  return read;
}

// One slab's float32 plan.
class Part final : public Operation {
 public:
  Part(ConvPlan plan, std::array<Which, 2> ends) : plan_(std::move(plan)), ends_(ends) {}

  std::string describe() const override { return plan_.describe(); }
  std::size_t workspace_bytes() const override { return plan_.workspace_bytes(); }

  void run(Tensors tensors, const Resources& resources) const override {
    const ConvProblem& problem = plan_.problem();
    const Tensor input{tensors[ends_[0]], problem.input_shape(), plan_.strides().input};
    const Tensor weight{tensors[kWeight], problem.weight_shape(), plan_.strides().weight};
    const Tensor bias{tensors[kBias], {problem.out_channels}, {1}};
    const Tensor output{tensors[ends_[1]], problem.output_shape(), plan_.strides().output};
    if (plan_.pass() == ConvPass::kGradBias) return plan_.grad_bias(output, bias, resources);
    if (plan_.pass() == ConvPass::kGradWeight)
      return plan_.grad_weight(input, output, weight, resources);
    plan_.forward(input, weight, bias, output, resources);
  }

 private:
  ConvPlan plan_;
  std::array<Which, 2> ends_;  // What stands for the plan's input, and for its output.
};

class Cutter {
 public:
  Cutter(const ConvProblem& problem, ConvPass pass, const ConvStrides& strides,
         const ConvOptions& options)
      : problem_(problem),
        pass_(pass),
        ends_(problem, pass),
        options_{options.machine, options.algorithm} {
    const auto use = [&](ConvPass writer, slabs::Use written, bool is_read) {
      return pass == writer ? written : is_read ? slabs::Use::kRead : slabs::Use::kAsItIs;
    };
    const bool is_bias = pass == ConvPass::kGradBias;
    const NumberType type = options.type;
    operands = {{use(ConvPass::kGradInput, slabs::Use::kWritten, !is_bias), type,
                 problem.input_shape(), strides.input},
                {use(ConvPass::kGradWeight, slabs::Use::kSummed, !is_bias), type,
                 problem.weight_shape(), strides.weight},
                {use(ConvPass::kGradBias, slabs::Use::kSummed, pass == ConvPass::kForward),
                 type,
                 {problem.out_channels},
                 {1}},
                {use(ConvPass::kForward, slabs::Use::kWritten, true), type, problem.output_shape(),
                 strides.output}};
  }

  std::vector<slabs::Slab> cut() {
    const auto floats_of = [&](Which which) {
      return grid::volume(grid::widened(operands[which].shape, 1));
    };
    const Index batch = std::max<Index>(problem_.batch, 1);
    const Index sample = std::max<Index>((floats_of(kInput) + floats_of(kOutput)) / batch, 1);
    // Each slab packs the weights again.
    const Index room = std::max(blocking::slabs::kSlabFloats, 4 * floats_of(kWeight));
    const Index samples = even_piece(batch, room / sample);
    const Index rows = operands[ends_.cut].shape[2];
    const ConvAxis& axis = problem_.axes[0];
    const Index extent = extent_of(axis);
    Index slab_rows = rows;
    if (sample > room && std::max(axis.pad_begin, axis.pad_end) < extent) {
      const auto fitting = static_cast<Index>(real(rows) * real(room) / real(sample));
      slab_rows = even_piece(rows, std::max(fitting, 4 * extent), 4 * axis.stride);
    }
    std::vector<slabs::Slab> all;
    for (Index n = 0; n < ceil_div(batch, samples); ++n) {
      for (Index r = 0; r < ceil_div(rows, slab_rows); ++r) {
        all.push_back(slab(piece(n, samples, problem_.batch), piece(r, slab_rows, rows)));
      }
    }
    return all;
  }

  std::vector<slabs::Operand> operands;

 private:
  slabs::Slab slab(Range samples, Range rows) {
    slabs::Windows windows;
    for (const slabs::Operand& operand : operands) windows.push_back(slabs::whole(operand));
    const std::size_t first = grid::kAxes - problem_.axes.size();
    const Which other = ends_.cut == kInput ? kOutput : kInput;
    windows[kInput][first - 2] = windows[kOutput][first - 2] = samples;
    windows[ends_.cut][first] = rows;
    ConvProblem part{samples.size(),
                     operands[other].shape[1],
                     operands[ends_.cut].shape[1],
                     problem_.groups,
                     problem_.axes,
                     ends_.goes_up};
    for (std::size_t i = 0; i < part.axes.size(); ++i) {
      const Range own = windows[ends_.cut][first + i];
      Range& read = windows[other][first + i];
      if (pass_ == ConvPass::kGradBias) {
        part.axes[i] = {.input = own.size()};
      } else {
        read = (ends_.goes_up ? go_up : go_down)(part.axes[i], own, read.size());
      }
    }
    const ConvAxis& axis = part.axes[0];
    auto& operation =
        parts_[{part.batch, axis.input, axis.pad_begin, axis.pad_end, axis.output_padding}];
    if (operation == nullptr) {
      const auto strides = [&](Which which) {
        return slabs::buffer_strides(operands[which],
                                     slabs::shape_of(operands[which], windows[which]));
      };
      const ConvPass pass = pass_ == ConvPass::kGradInput ? ConvPass::kForward : pass_;
      const ConvPlan plan(part, pass, {strides(other), strides(kWeight), strides(ends_.cut)},
                          options_);
      operation = std::make_shared<Part>(plan, std::array{other, ends_.cut});
    }
    return {windows, operation};
  }

  const ConvProblem& problem_;
  ConvPass pass_;
  Ends ends_;
  ConvOptions options_;
  std::map<std::array<Index, 5>, std::shared_ptr<const Operation>> parts_;
};

}  // namespace

std::unique_ptr<Operation> plan_short(const ConvProblem& problem, ConvPass pass,
                                      const ConvStrides& strides, const ConvOptions& options) {
  Cutter cutter(problem, pass, strides, options);
  return slabs::plan(cutter.operands, cutter.cut(),
                     {options.machine, kernels::table(options.machine.isa)});
}

}  // namespace cliffless::conv
