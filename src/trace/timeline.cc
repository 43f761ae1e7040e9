#include "trace/timeline.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <tuple>

namespace cliffless::trace {
namespace {

// Older profilers round starts and durations to microseconds apart, so a child can overhang by one.
constexpr Time kOverhang = 1000;
// Below 2^43 microseconds, doubles lie less than a nanosecond apart.
constexpr Time kResolvedByDouble = Time{1000} << 43;

// Which of two events with the same start and end holds the other: the lower.
int depth_among_equals(Category category) {
  return category == Category::kRuntime ? 2 : category == Category::kOperator ? 1 : 0;
}

void sort_by_start(Events& events) {
  std::vector<Id> order(events.size());
  std::iota(order.begin(), order.end(), 0);
  const auto tie_break = [&](Id event) {
    return std::tuple(-events.duration[event], depth_among_equals(events.category[event]),
                      events.links[event].operation);
  };
  // A file is a few sorted runs, which a merge sort walks in order.
  std::stable_sort(order.begin(), order.end(), [&](Id a, Id b) {
    if (events.start[a] != events.start[b]) return events.start[a] < events.start[b];
    return tie_break(a) < tie_break(b);
  });
  events.select(order);
}

// Finds events of one category by one of their links.
class LinkIndex {
 public:
  LinkIndex(const Events& events, Category category, std::uint32_t Links::* link) {
    for (Id event = 0; event < events.size(); ++event) {
      const std::uint32_t number = events.links[event].*link;
      if (events.category[event] == category && number != 0) entries_.emplace_back(number, event);
    }
    std::sort(entries_.begin(), entries_.end());
  }

  // Of several with the number, the last that is not after `event`. Failing that the first, since
  // a device's clock can run ahead of the host's.
  Id find(std::uint32_t number, Id event) const {
    const auto after = std::upper_bound(entries_.begin(), entries_.end(), std::pair(number, event));
    if (after != entries_.begin() && after[-1].first == number) return after[-1].second;
    return after != entries_.end() && after->first == number ? after->second : kNone;
  }

 private:
  std::vector<std::pair<std::uint32_t, Id>> entries_;
};

void link_launches(Events& events) {
  const LinkIndex calls(events, Category::kRuntime, &Links::call);
  const LinkIndex operators(events, Category::kOperator, &Links::operation);
  events.launch.assign(events.size(), kNone);
  for (Id event = 0; event < events.size(); ++event) {
    if (!is_device_work(events.category[event])) continue;
    const Links links = events.links[event];
    Id& launch = events.launch[event] = calls.find(links.call, event);
    // Some versions repeat the call's number where the operator's belongs.
    if (launch == kNone && links.operation != links.call) {
      launch = operators.find(links.operation, event);
    }
  }
}

void nest(Events& events) {
  struct Open {
    Id event;
    Time covered_until;  // Children may overlap each other, and must not be subtracted twice.
  };
  std::vector<std::vector<Open>> stacks(events.tracks.size());
  events.parent.assign(events.size(), kNone);
  events.self_time = events.duration;
  for (Id event = 0; event < events.size(); ++event) {
    if (events.tracks[events.track[event]].on_device) continue;
    const Time start = events.start[event];
    const Time end = events.end(event);
    const auto holds = [&](Id outer) {
      return start < events.end(outer) && end <= events.end(outer) + kOverhang;
    };
    std::vector<Open>& stack = stacks[events.track[event]];
    while (!stack.empty() && !holds(stack.back().event)) stack.pop_back();
    if (!stack.empty()) {
      auto& [parent, covered_until] = stack.back();
      const Time until = std::max(covered_until, std::min(end, events.end(parent)));
      events.self_time[parent] -= until - std::max(covered_until, start);
      covered_until = until;
      events.parent[event] = parent;
    }
    stack.push_back({event, start});
  }
}

void check_mask(const Events& events, std::span<const bool> wanted) {
  if (wanted.size() == events.start.size()) return;
  throw std::invalid_argument("the mask has " + std::to_string(wanted.size()) + " entries for " +
                              std::to_string(events.size()) + " events");
}

}  // namespace

void arrange(Events& events) {
  sort_by_start(events);
  events.origin = events.start.front();
  for (Time& start : events.start) start -= events.origin;
  link_launches(events);
  events.links = std::vector<Links>();
  nest(events);
}

std::vector<Id> enclosing(const Events& events, std::span<const bool> wanted, bool outermost) {
  check_mask(events, wanted);
  std::vector<Id> found(events.size(), kNone);
  const auto inherit = [&](Id event, Id outer) {
    const Id around = outer == kNone ? kNone : found[outer];
    found[event] = wanted[event] && !(outermost && around != kNone) ? event : around;
  };
  for (Id event = 0; event < events.size(); ++event) inherit(event, events.parent[event]);
  // A second pass, because a launch may be stamped later than its kernel.
  for (Id event = 0; event < events.size(); ++event) {
    if (events.launch[event] != kNone) inherit(event, events.launch[event]);
  }
  return found;
}

Intervals intervals_of(const Events& events, std::span<const bool> wanted) {
  check_mask(events, wanted);
  Intervals result;
  result.reserve(std::ranges::count(wanted, true));
  for (Id event = 0; event < events.size(); ++event) {
    if (wanted[event]) result.append(events.start[event], events.end(event));
  }
  return result;
}

Breakdown break_down(const Events& events, std::span<const bool> wanted) {
  check_mask(events, wanted);
  const bool as_written = events.origin + events.start.back() < kResolvedByDouble;
  const Time origin = as_written ? events.origin : 0;
  const double unit = as_written ? 1000 : 1;  // In nanoseconds.
  std::optional<double> first;
  double covered_until = 0;
  double busy = 0;
  for (Id event = 0; event < events.size(); ++event) {
    if (!wanted[event]) continue;
    const double start = static_cast<double>(origin + events.start[event]) / unit;
    const double end = start + static_cast<double>(events.duration[event]) / unit;
    if (!first) first = covered_until = start;
    busy += std::max(end - std::max(start, covered_until), 0.0);
    covered_until = std::max(covered_until, end);
  }
  const double span = covered_until - first.value_or(0);
  return {span * unit / 1000, std::min(busy, span) * unit / 1000};
}

std::vector<Time> time_by_name(const Events& events, std::span<const bool> wanted) {
  check_mask(events, wanted);
  std::vector<Time> totals(events.names.all().size());
  for (Id event = 0; event < events.size(); ++event) {
    if (!wanted[event]) continue;
    Time& total = totals[events.name[event]];
    total += std::min(events.duration[event], std::numeric_limits<Time>::max() - total);
  }
  return totals;
}

}  // namespace cliffless::trace
