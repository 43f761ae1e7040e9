#include <cmath>

#include "base/call.h"
#include "base/text.h"
#include "cliffless/dropout.h"
#include "cpu/cost/model.h"
#include "cpu/kernels/dropout.h"
#include "cpu/kernels/kernels.h"
#include "cpu/runtime/team.h"

namespace cliffless {
namespace {

// Long enough to hide the claiming of a task, and short enough to share out a small layer.
constexpr Index kTaskElements = 16 * kernels::kDropoutBlock;

}  // namespace

void DropoutProblem::validate() const {
  if (elements < 0) fail("dropout: there are ", elements, " elements, but must be 0 or more");
  if (!(probability >= 0 && probability <= 1)) {
    fail("dropout: the probability is ", probability, ", but must be between 0 and 1");
  }
}

std::string DropoutProblem::to_string() const {
  return text("dropout ", elements, " p ", probability);
}

DropoutPlan::DropoutPlan(const DropoutProblem& problem, const Machine& machine)
    : problem_(problem), machine_(machine) {
  problem.validate();
  check_machine("dropout", machine);
}

std::string DropoutPlan::describe() const {
  const Index tasks = ceil_div(problem_.elements, kTaskElements);
  return text("Philox masks, ", counted(tasks, "task"), ", ", to_string(machine_.isa));
}

void DropoutPlan::run(const float* input, float* output, std::uint64_t seed,
                      const Resources& resources) const {
  const Index elements = problem_.elements;
  if (elements > 0 && input == nullptr) fail("dropout: input has no data");
  if (elements > 0 && output == nullptr) fail("dropout: output has no data");
  check_resources("dropout", resources, 0, machine_.isa);
  const CallLog log;

  const bool drops_all = problem_.probability == 1;
  const kernels::Dropout whole{
      .seed = seed,
      .threshold = drops_all ? 0 : static_cast<std::uint64_t>(std::ldexp(problem_.probability, 64)),
      .scale = drops_all ? 0 : 1 / static_cast<float>(1 - problem_.probability),
      // What the cache cannot hold need not be read before it is written.
      .stream = input != output && 2 * elements * kFloatBytes > machine_.l3_bytes &&
                reinterpret_cast<std::uintptr_t>(output) % kLineBytes == 0};
  const auto drop = kernels::table(machine_.isa).dropout->drop;
  const cost::Model model(machine_, kernels::table(machine_.isa));
  const Team team(resources.executor, model.useful_workers(real(elements) * model.rates().memory));
  team.for_each(ceil_div(elements, kTaskElements), [&](Index task) {
    const Range range = piece(task, kTaskElements, elements);
    kernels::Dropout part = whole;
    part.in = input + range.begin;
    part.out = output + range.begin;
    part.first = range.begin;
    part.count = range.size();
    drop(part);
  });
  if (log.is_on()) log.write(problem_.to_string(), "forward", describe());
}

}  // namespace cliffless
