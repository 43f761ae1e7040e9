#include "jax/ledger.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace cliffless::binding {
namespace {

struct Open {
  std::mutex mutex;
  std::vector<Ledger*> ledgers;
};

Open& open() {
  static Open& all = *new Open;  // XLA's threads may outlive static objects.
  return all;
}

double seconds(Ledger::Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

void Ledger::note(std::string_view label, const AddressedPlan& plan, Clock::time_point start,
                  int threads) {
  const std::scoped_lock lock(open().mutex);
  const Clock::time_point end = Clock::now();
  for (Ledger* const ledger : open().ledgers) {
    auto found = ledger->entries_.find(label);
    if (found == ledger->entries_.end()) {
      const Entry first{.first_start = seconds(start.time_since_epoch()),
                        .threads = threads,
                        .plan = plan.describe()};
      found = ledger->entries_.emplace(label, first).first;
    } else {
      Entry& entry = found->second;
      const double span = seconds(end - ledger->last_end_);
      entry.warm_seconds += seconds(end - start);
      entry.warm_span += span;
      entry.longest_span = std::max(entry.longest_span, span);
    }
    ++found->second.calls;
    found->second.seconds += seconds(end - start);
    ledger->last_end_ = end;
  }
}

Ledger::Ledger() {
  const std::scoped_lock lock(open().mutex);
  open().ledgers.push_back(this);
}

Ledger::~Ledger() {
  const std::scoped_lock lock(open().mutex);
  std::erase(open().ledgers, this);
}

Ledger::Entries Ledger::entries() const {
  const std::scoped_lock lock(open().mutex);
  return entries_;
}

}  // namespace cliffless::binding
