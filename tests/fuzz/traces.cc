// Feeds libFuzzer's bytes to the trace reader, and checks what it promises about any trace it
// takes.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "trace/error.h"
#include "trace/intervals.h"
#include "trace/read.h"
#include "trace/timeline.h"

namespace cliffless::trace {
namespace {

void require(bool kept, const char* promise) {
  if (kept) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

void check_columns(const Events& events) {
  require(events.size() > 0 && events.start[0] == 0, "time counts from the first event");
  require(std::ranges::is_sorted(events.start), "events are sorted by start");
  for (Id event = 0; event < events.size(); ++event) {
    require(events.self_time[event] >= 0 && events.self_time[event] <= events.duration[event],
            "self time lies between zero and the duration");
    require(events.name[event] < std::ssize(events.names.all()) &&
                events.detail[event] < std::ssize(events.details.all()) &&
                events.track[event] < std::ssize(events.tracks),
            "indices lie in their tables");
    const Id parent = events.parent[event];
    require(parent == kNone || (parent < event && events.track[parent] == events.track[event]),
            "a parent comes earlier on the same thread");
    const Id launch = events.launch[event];
    require(launch == kNone || !is_device_work(events.category[launch]), "the host launches");
  }
}

Intervals every_other(const Events& events, Id first) {
  std::vector<Time> start;
  std::vector<Time> end;
  for (Id event = first; event < events.size(); event += 2) {
    start.push_back(events.start[event]);
    end.push_back(events.end(event));
  }
  return {start, end};
}

void check_arithmetic(const Events& events) {
  const Intervals even = every_other(events, 0);
  const Intervals odd = every_other(events, 1);
  const Intervals both = even | odd;
  require(both.length() == (even - odd).length() + odd.length(), "a union is its parts");
  require(even.length() == (even - odd).length() + (even & odd).length(), "a set is its parts");
  require(both.span() == both.length() + both.gaps().length(), "a span is busy or idle");

  const std::size_t size = events.start.size();
  const auto all = std::make_unique<bool[]>(size);
  std::fill_n(all.get(), size, true);
  require(std::ranges::count(enclosing(events, {all.get(), size}, true), kNone) == 0,
          "an event encloses itself");
  const auto [span, busy] = break_down(events, {all.get(), size});
  require(busy >= 0 && busy <= span, "busy time lies within the span");
  require(std::ranges::min(time_by_name(events, {all.get(), size})) >= 0, "no total is negative");
}

}  // namespace
}  // namespace cliffless::trace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace cliffless::trace;
  std::string_view rest(data, size);
  try {
    const Events events = read([&](std::string& out) {
      const std::string_view chunk = rest.substr(0, kChunkBytes);
      out += chunk;
      rest.remove_prefix(chunk.size());
      return !chunk.empty();
    });
    check_columns(events);
    check_arithmetic(events);
  } catch (const TraceError& refusal) {
    require(*refusal.what() != '\0', "a refusal names its cause");
  }
  return 0;
}
