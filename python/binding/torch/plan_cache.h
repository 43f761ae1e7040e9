#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cliffless/executor.h"
#include "torch/launch.h"

namespace cliffless::binding {

// How many calls of one operator have run.
struct Tally {
  std::atomic<std::int64_t> count = 0;
};

// What a boxed kernel needs to run a planned call without Python.
struct Shortcut {
  std::shared_ptr<const Launch> launch;
  Slots places;  // Of the launch's operands, among the operator's arguments.
  std::shared_ptr<Tally> tally;
  bool is_in_place = false;          // The first argument takes the one result, and is returned.
  std::vector<std::int32_t> dtypes;  // Of the results, as PyTorch numbers them.
};

struct CacheEntry {
  nanobind::object value;
  nanobind::object assumption;  // None, or a function that says whether `value` is still right.
  std::optional<Shortcut> shortcut;

  // Takes the GIL only if there is an assumption.
  bool holds() const;
};

// A call's arguments as bytes. It describes tensors by layout, never by contents or address.
class CallKey {
 public:
  enum class Tag : char { kNone, kInteger, kReal, kText, kList, kTensor, kBoxed };

  CallKey() { bytes_.reserve(kUsualBytes); }

  void add(Tag tag) { bytes_ += static_cast<char>(tag); }
  template <class T>
  void add(Tag tag, T value) {
    add(tag);
    add_items(std::span<const T>(&value, 1));
  }
  template <class T>
  void add_items(std::span<const T> items) {
    bytes_.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
  }

  const std::string& bytes() const { return bytes_; }

 private:
  static constexpr std::size_t kUsualBytes = 512;
  std::string bytes_;
};

// Spares repeated calls the planning. Any thread may use it.
class PlanCache {
 public:
  // More than the distinct layers of any one model, and about a megabyte when full.
  static constexpr std::size_t kCapacity = 512;

  // `plan` takes a call's arguments and returns a CacheEntry. The argument at `momentum_at` is no
  // part of the key, and the number of threads is.
  PlanCache(nanobind::callable plan, nanobind::handle tensor_type, const Executor& executor,
            std::optional<std::size_t> momentum_at);

  std::optional<std::size_t> momentum_at() const { return momentum_at_; }

  // These two need no GIL. An entry that `find` returns holds; it is null if there is none.
  CallKey start_key() const;
  std::shared_ptr<const CacheEntry> find(const CallKey& key) const;

  std::shared_ptr<const CacheEntry> plan(const CallKey& key, const nanobind::tuple& arguments);

  // The value for these arguments: tensors, numbers, text, None, and lists or tuples of them.
  nanobind::object value_for(const nanobind::args& arguments);

  void clear();
  std::size_t size() const;

 private:
  using Entries = std::unordered_map<std::string, std::shared_ptr<const CacheEntry>>;

  std::shared_ptr<const CacheEntry> make_entry(const nanobind::tuple& arguments) const;
  bool describe(nanobind::handle argument, CallKey& key) const;

  nanobind::callable plan_;
  nanobind::object tensor_type_;
  const Executor* executor_;
  std::optional<std::size_t> momentum_at_;
  Entries entries_;
  std::uint64_t clearings_ = 0;  // Under the GIL.
};

}  // namespace cliffless::binding
