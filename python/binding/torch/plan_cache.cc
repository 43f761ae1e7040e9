#include "torch/plan_cache.h"

#include <nanobind/stl/shared_ptr.h>
#include <pthread.h>

#include <mutex>
#include <stdexcept>
#include <utility>

#include "gil.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using Tag = CallKey::Tag;

// For the entries of all caches. An entry's destructor takes the GIL, so none ends under it.
std::mutex entries_mutex;

// A child must not inherit the mutex from a thread that it does not have.
void hold_mutex_across_forks() {
  const auto unlock = [] { entries_mutex.unlock(); };
  static const int status = pthread_atfork([] { entries_mutex.lock(); }, unlock, unlock);
  if (status != 0) throw std::runtime_error("pthread_atfork failed");
}

}  // namespace

bool CacheEntry::holds() const {
  if (assumption.is_none()) return true;
  const WithGil locked;
  const nb::object answer = nb::steal(PyObject_CallNoArgs(assumption.ptr()));
  if (!answer) throw nb::python_error();
  return answer.ptr() == Py_True;
}

PlanCache::PlanCache(nb::callable plan, nb::handle tensor_type, const Executor& executor,
                     std::optional<std::size_t> momentum_at)
    : plan_(std::move(plan)),
      tensor_type_(nb::borrow(tensor_type)),
      executor_(&executor),
      momentum_at_(momentum_at) {
  hold_mutex_across_forks();
}

CallKey PlanCache::start_key() const {
  CallKey key;
  key.add(Tag::kInteger, executor_->threads());
  return key;
}

std::shared_ptr<const CacheEntry> PlanCache::find(const CallKey& key) const {
  std::shared_ptr<const CacheEntry> entry;
  {
    const std::lock_guard lock(entries_mutex);
    if (const auto found = entries_.find(key.bytes()); found != entries_.end()) {
      entry = found->second;
    }
  }
  if (entry && !entry->holds()) entry.reset();
  return entry;
}

std::shared_ptr<const CacheEntry> PlanCache::plan(const CallKey& key, const nb::tuple& arguments) {
  const std::uint64_t clearings = clearings_;
  const std::shared_ptr<const CacheEntry> entry = make_entry(arguments);
  if (clearings != clearings_) return entry;  // It may follow settings that are gone.

  Entries evicted;
  std::shared_ptr<const CacheEntry> replaced;
  const std::lock_guard lock(entries_mutex);
  if (entries_.size() >= kCapacity) evicted.swap(entries_);  // All, so that a hit keeps no books.
  replaced = std::exchange(entries_[key.bytes()], entry);
  return entry;
}

nb::object PlanCache::value_for(const nb::args& arguments) {
  CallKey key = start_key();
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    if (index != momentum_at_ && !describe(arguments[index], key)) {
      return make_entry(arguments)->value;
    }
  }
  const std::shared_ptr<const CacheEntry> entry = find(key);
  return (entry ? entry : plan(key, arguments))->value;
}

void PlanCache::clear() {
  ++clearings_;
  Entries evicted;
  const std::lock_guard lock(entries_mutex);
  evicted.swap(entries_);
}

std::size_t PlanCache::size() const {
  const std::lock_guard lock(entries_mutex);
  return entries_.size();
}

std::shared_ptr<const CacheEntry> PlanCache::make_entry(const nb::tuple& arguments) const {
  return nb::cast<std::shared_ptr<CacheEntry>>(plan_(*arguments));
}

// False for what a key cannot hold.
bool PlanCache::describe(nb::handle argument, CallKey& key) const {
  static const nb::handle dtype = PyUnicode_InternFromString("dtype");
  static const nb::handle shape = PyUnicode_InternFromString("shape");
  static const nb::handle stride = PyUnicode_InternFromString("stride");
  PyObject* const object = argument.ptr();
  if (argument.is_none()) {
    key.add(Tag::kNone);
  } else if (PyLong_Check(object)) {
    int overflow = 0;
    key.add(Tag::kInteger, PyLong_AsLongLongAndOverflow(object, &overflow));
    return overflow == 0;
  } else if (PyTuple_Check(object) || PyList_Check(object)) {
    key.add(Tag::kList, PySequence_Fast_GET_SIZE(object));
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index) {
      if (!describe(PySequence_Fast_GET_ITEM(object, index), key)) return false;
    }
  } else if (PyUnicode_Check(object)) {
    Py_ssize_t size = 0;
    const char* const text = PyUnicode_AsUTF8AndSize(object, &size);
    if (text == nullptr) throw nb::python_error();
    key.add(Tag::kText, size);
    key.add_items(std::span(text, static_cast<std::size_t>(size)));
  } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(tensor_type_.ptr()))) {
    key.add(Tag::kTensor, nb::getattr(argument, dtype).ptr());  // Each type has one object.
    return describe(nb::getattr(argument, shape), key) && describe(argument.attr(stride)(), key);
  } else if (PyFloat_Check(object)) {
    key.add(Tag::kReal, PyFloat_AS_DOUBLE(object));
  } else {
    return PyIndex_Check(object) != 0 && describe(nb::int_(argument), key);  // NumPy's integers.
  }
  return true;
}

}  // namespace cliffless::binding
