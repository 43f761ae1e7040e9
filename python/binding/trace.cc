#include "trace.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <memory>

#include "trace/error.h"
#include "trace/intervals.h"
#include "trace/read.h"
#include "trace/timeline.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;
using nb::literals::operator""_a;
using trace::Events;
using trace::Intervals;
using trace::Time;

template <typename Value>
using Argument = nb::ndarray<const Value, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <typename Value>
using Column = nb::ndarray<nb::numpy, Value, nb::ndim<1>>;

template <typename Value>
std::span<const Value> span_of(const Argument<Value>& array) {
  return {array.data(), array.size()};
}

Argument<Time> times(nb::handle values) {
  const nb::object convert = nb::module_::import_("numpy").attr("ascontiguousarray");
  return nb::cast<Argument<Time>>(convert(values, "int64"));
}

// A property keeps the view's owner alive.
template <typename Value>
Column<const Value> view(const std::vector<Value>& values) {
  return {values.data(), {values.size()}};
}

template <typename Value>
Column<Value> owned(std::vector<Value> values) {
  using Values = std::vector<Value>;
  auto moved = std::make_unique<Values>(std::move(values));
  const nb::capsule owner(moved.get(),
                          [](void* held) noexcept { delete static_cast<Values*>(held); });
  Values& kept = *moved.release();
  return {kept.data(), {kept.size()}, owner};
}

// A trace's text may hold any bytes.
nb::object decoded(const std::string& text) {
  PyObject* object = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (!object) throw nb::python_error();
  return nb::steal(object);
}

nb::object decoded(const std::pair<std::string, std::string>& entry) {
  return nb::make_tuple(decoded(entry.first), decoded(entry.second));
}

nb::object decoded(const trace::Track& track) {
  return nb::make_tuple(decoded(track.process), decoded(track.thread), decoded(track.label),
                        track.on_device);
}

nb::object decoded(const trace::Device& device) {
  return nb::make_tuple(decoded(device.id), decoded(device.kind), decoded(device.name));
}

nb::list decoded_list(const auto& items) {
  nb::list list;
  for (const auto& item : items) list.append(decoded(item));
  return list;
}

const char* format_name(const Events& events) {
  constexpr const char* kNames[] = {"chrome", "pytorch", "tensorflow", "onnxruntime",
                                    "onednn", "xspace",  "nsight",     "rocprof"};
  return kNames[static_cast<int>(events.format)];
}

// Calling back for each chunk lets Python report progress, and lets Ctrl-C through.
Events read(const nb::callable& source) {
  return trace::read([&](std::string& out) {
    const auto chunk = nb::cast<nb::bytes>(source(trace::kChunkBytes));
    out.append(chunk.c_str(), chunk.size());
    return chunk.size() > 0;
  });
}

// Sets never change, so a result that equals an operand is that operand, and no copy of millions of
// ranges. `length` is the result's, and the result holds each candidate or lies within it.
nb::object reused(Time length, std::initializer_list<const Intervals*> candidates, auto build) {
  for (const Intervals* candidate : candidates) {
    if (candidate->length() == length) return nb::find(candidate);
  }
  return nb::cast(build());
}

nb::object united(const Intervals& a, const Intervals& b) {
  return reused(a.length() - a.common(b) + b.length(), {&a, &b}, [&] { return a | b; });
}

nb::object intersected(const Intervals& a, const Intervals& b) {
  return reused(a.common(b), {&a, &b}, [&] { return a & b; });
}

nb::object subtracted(const Intervals& a, const Intervals& b) {
  return reused(a.length() - a.common(b), {&a}, [&] { return a - b; });
}

nb::object clipped(const Intervals& a, Time start, Time end) {
  return reused(a.overlap({&start, 1}, {&end, 1})[0], {&a}, [&] { return a.clip(start, end); });
}

void bind_intervals(nb::module_& module) {
  nb::class_<Intervals>(module, "Intervals")
      .def(
          "__init__",
          [](Intervals* self, nb::handle start, nb::handle end) {
            new (self) Intervals(span_of(times(start)), span_of(times(end)));
          },
          "start"_a, "end"_a)
      .def_prop_ro("start", [](const Intervals& self) { return view(self.start()); })
      .def_prop_ro("end", [](const Intervals& self) { return view(self.end()); })
      .def_prop_ro("length", &Intervals::length)
      .def_prop_ro("span", &Intervals::span)
      .def("gaps", &Intervals::gaps)
      .def("clip", &clipped, "start"_a, "end"_a)
      .def(
          "overlap",
          [](const Intervals& self, nb::handle start, nb::handle end) {
            return owned(self.overlap(span_of(times(start)), span_of(times(end))));
          },
          "start"_a, "end"_a)
      .def("__len__", [](const Intervals& self) { return self.start().size(); })
      .def("__or__", &united, nb::is_operator())
      .def("__and__", &intersected, nb::is_operator())
      .def("__sub__", &subtracted, nb::is_operator());
}

void bind_events(nb::module_& module) {
  nb::class_<Events> events(module, "Events");
  const auto column = [&](const char* name, auto member) {
    events.def_prop_ro(name, [member](const Events& self) { return view(self.*member); });
  };
  column("start", &Events::start);
  column("duration", &Events::duration);
  column("self_time", &Events::self_time);
  column("name", &Events::name);
  column("track", &Events::track);
  column("detail", &Events::detail);
  column("parent", &Events::parent);
  column("launch", &Events::launch);
  events.def_prop_ro("format", &format_name)
      .def_ro("origin", &Events::origin)
      .def_ro("truncated", &Events::truncated)
      .def_prop_ro("category",
                   [](const Events& self) {
                     return Column<const std::uint8_t>(self.category.data(),
                                                       {self.category.size()});
                   })
      .def("names", [](const Events& self) { return decoded_list(self.names.all()); })
      .def(
          "details",
          [](const Events& self, std::size_t index) {
            return decoded(self.details.all().at(index));
          },
          "index"_a)
      .def(
          "has_detail",
          [](const Events& self, const char* key) {
            const std::string member = '"' + std::string(key) + "\":";
            return std::ranges::any_of(self.details.all(), [&](const std::string& json) {
              return json.find(member) != std::string::npos;
            });
          },
          "key"_a)
      .def("tracks", [](const Events& self) { return decoded_list(self.tracks); })
      .def("devices", [](const Events& self) { return decoded_list(self.devices); })
      .def("metadata", [](const Events& self) { return decoded_list(self.metadata); })
      .def("warnings", [](const Events& self) { return decoded_list(self.warnings); })
      .def(
          "enclosing",
          [](const Events& self, const Argument<bool>& wanted, bool outermost) {
            return owned(enclosing(self, span_of(wanted), outermost));
          },
          "wanted"_a, "outermost"_a)
      .def(
          "intervals",
          [](const Events& self, const Argument<bool>& wanted) {
            return intervals_of(self, span_of(wanted));
          },
          "wanted"_a)
      .def(
          "break_down",
          [](const Events& self, const Argument<bool>& wanted) {
            const auto [span, busy] = break_down(self, span_of(wanted));
            return nb::make_tuple(span, busy);
          },
          "wanted"_a)
      .def(
          "time_by_name",
          [](const Events& self, const Argument<bool>& wanted) {
            return owned(time_by_name(self, span_of(wanted)));
          },
          "wanted"_a);
}

}  // namespace

void bind_trace(nb::module_& module) {
  nb::module_ submodule = module.def_submodule("trace");
  const nb::exception<trace::TraceError> error(submodule, "TraceError", PyExc_ValueError);
  bind_intervals(submodule);
  bind_events(submodule);
  submodule.def("read", &read, "source"_a);
}

}  // namespace cliffless::binding
