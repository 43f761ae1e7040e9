#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "addressed_plan.h"

namespace cliffless::binding {

// The time that the calls of compiled programs take, by their labels, for `cliffless run`.
class Ledger {
 public:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::int64_t calls = 0;
    double seconds = 0;
    // Of all calls but the first. A span begins at the end of whatever call came before.
    double warm_seconds = 0;
    double warm_span = 0;
    double longest_span = 0;
    double first_start = 0;  // As Python's time.monotonic().
    int threads = 0;
    std::string plan;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  // Adds the call that has just ended to every ledger that lives.
  static void note(std::string_view label, const AddressedPlan& plan, Clock::time_point start,
                   int threads);

  Ledger();
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  Entries entries() const;

 private:
  Entries entries_;
  Clock::time_point last_end_;
};

}  // namespace cliffless::binding
