#pragma once

#include <span>

#include "cpu/kernels/kernels.h"

namespace cliffless::kernels {

// One loop of a sum, and how far each turn moves in either operand.
struct Loop {
  Index count = 1;
  Index a = 0;
  Index b = 0;
};

// Turns nested loops, given from the inside out, into runs. Loops that continue one another become
// one long run; the order of the sum stays that of the loops.
class RunList {
 public:
  // The innermost loop of a kernel that has its own: no other loop continues it.
  static constexpr Loop kUnmerged{2, Index{1} << 61, 0};

  RunList(Run* storage, Loop innermost, Run start = {})
      : runs_(storage), inner_(innermost), size_(innermost.count > 0 ? 1 : 0) {
    runs_[0] = start;
  }

  void repeat(Loop loop) {
    if (loop.count == 1) return;
    if (size_ == 1 && loop.count > 0 && inner_.count == 1) {
      inner_ = loop;
    } else if (size_ == 1 && loop.count > 0 && loop.a == inner_.count * inner_.a &&
               loop.b == inner_.count * inner_.b) {
      inner_.count *= loop.count;
    } else {
      expand(loop.count, [&](Index i) { return Run{i * loop.a, i * loop.b}; });
    }
  }

  // A loop whose i-th turn starts at offset(i).
  template <class Offset>
  void repeat(Index count, const Offset& offset) {
    if (count > 0 && size_ == 1) {
      const Run first = offset(0);
      const Run second = count > 1 ? offset(1) : first;
      const Loop loop{count, second.a - first.a, second.b - first.b};
      bool is_even = true;
      for (Index i = 2; i < count && is_even; ++i) {
        const Run run = offset(i);
        is_even = run.a == first.a + i * loop.a && run.b == first.b + i * loop.b;
      }
      if (is_even) {
        runs_[0] = {runs_[0].a + first.a, runs_[0].b + first.b};
        return repeat(loop);
      }
    }
    expand(count, offset);
  }

  std::span<const Run> runs() const { return {runs_, static_cast<std::size_t>(size_)}; }

  Index length() const { return inner_.count; }

  void apply_to(Contract& args) const {
    args.runs = runs();
    args.length = inner_.count;
    args.a_step = inner_.a;
    args.b_step = inner_.b;
  }

 private:
  template <class Offset>
  void expand(Index count, const Offset& offset) {
    for (Index i = count - 1; i >= 0; --i) {
      const Run start = offset(i);
      for (Index j = 0; j < size_; ++j) {
        runs_[i * size_ + j] = {runs_[j].a + start.a, runs_[j].b + start.b};
      }
    }
    size_ *= count;
  }

  Run* runs_;
  Loop inner_;
  Index size_;
};

}  // namespace cliffless::kernels
