#include "trace/events.h"

#include "trace/error.h"

namespace cliffless::trace {
namespace {

// About 10 GB of memory; a pipe may have no end.
constexpr Id kMostEvents = 100'000'000;

template <typename Value>
void gather(std::vector<Value>& column, const std::vector<Id>& order) {
  std::vector<Value> gathered;
  gathered.reserve(order.size());
  for (const Id event : order) gathered.push_back(column[event]);
  column = std::move(gathered);
}

}  // namespace

Id Strings::intern(std::string_view text) {
  if (const auto found = ids_.find(text); found != ids_.end()) return found->second;
  const auto id = static_cast<Id>(texts_.size());
  ids_.emplace(texts_.emplace_back(text), id);
  return id;
}

void Events::add(const Event& event) {
  if (size() == kMostEvents) {
    throw TraceError("it has more than the limit of " + std::to_string(size()) + " events");
  }
  start.push_back(event.start);
  duration.push_back(event.duration);
  category.push_back(event.category);
  name.push_back(event.name);
  track.push_back(event.track);
  detail.push_back(event.detail);
  links.push_back(event.links);
}

void Events::add_between(Time begin, Time finish, Event event, std::size_t& untimed) {
  if (begin < -kLongestDuration || begin > kLatestTimestamp || finish < begin ||
      finish > begin + kLongestDuration) {
    ++untimed;
    return;
  }
  event.start = begin;
  event.duration = finish - begin;
  add(event);
}

void Events::warn_of_untimed(std::size_t untimed) {
  if (untimed == 0) return;
  warnings.push_back("events without a valid time or duration were left out: " +
                     std::to_string(untimed));
}

Id Events::track_of(Track row) {
  // A device's index and a stream's number can equal a process's and a thread's.
  scratch_.assign(row.on_device ? "d" : "h").append(row.process).append(1, '\0').append(row.thread);
  const Id number = track_keys_.intern(scratch_) - 1;
  if (number == std::ssize(tracks)) tracks.push_back(std::move(row));
  return number;
}

Id Events::detail_of(std::string_view members) {
  return members.empty() ? 0 : details.intern(scratch_.assign("{").append(members).append("}"));
}

void Events::select(const std::vector<Id>& order) {
  gather(start, order);
  gather(duration, order);
  gather(category, order);
  gather(name, order);
  gather(track, order);
  gather(detail, order);
  gather(links, order);
}

}  // namespace cliffless::trace
