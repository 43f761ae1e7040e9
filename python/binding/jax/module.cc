#include "jax/module.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <exception>
#include <functional>
#include <numeric>
#include <string_view>
#include <vector>

#include "jax/executor.h"
#include "jax/job.h"
#include "jax/ledger.h"
#include "workspace.h"
#include "xla/ffi/api/c_api.h"

namespace cliffless::binding {
namespace {

namespace nb = nanobind;

std::string_view text_of(const XLA_FFI_ByteSpan& span) { return {span.ptr, span.len}; }

template <class T>
const T& attribute(const XLA_FFI_Attrs& all, std::string_view name, XLA_FFI_AttrType type) {
  for (std::int64_t i = 0; i < all.size; ++i) {
    if (text_of(*all.names[i]) == name && all.types[i] == type) {
      return *static_cast<const T*>(all.attrs[i]);
    }
  }
  throw Error("the call lacks its attribute " + std::string(name));
}

void append(std::vector<Job::Buffer>& buffers, void* const* list, std::int64_t size) {
  for (std::int64_t i = 0; i < size; ++i) {
    const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(list[i]);
    buffers.push_back(
        {reinterpret_cast<Address>(buffer.data),
         std::accumulate(buffer.dims, buffer.dims + buffer.rank, Index{1}, std::multiplies())});
  }
}

void execute(const XLA_FFI_CallFrame& frame) {
  const Ledger::Clock::time_point start = Ledger::Clock::now();
  const auto& numbers = attribute<XLA_FFI_Array>(frame.attrs, "job", XLA_FFI_AttrType_ARRAY);
  const auto& label = attribute<XLA_FFI_ByteSpan>(frame.attrs, "label", XLA_FFI_AttrType_STRING);
  if (numbers.dtype != XLA_FFI_DataType_S64) throw Error("a job's numbers have 64 bits");
  std::vector<Job::Buffer> buffers;
  append(buffers, frame.args.args, frame.args.size);
  append(buffers, frame.rets.rets, frame.rets.size);

  const XlaThreads threads(frame);
  const SharedWorkspace workspace;
  const std::shared_ptr<const Job> job = Job::find(
      {static_cast<const std::int64_t*>(numbers.data), numbers.size}, XlaThreads::executor());
  job->run(buffers);
  Ledger::note(text_of(label), job->plan(), start, threads.count());
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  // XLA asks for our version as the handler is registered, and refuses one that it does not speak.
  if (XLA_FFI_Extension_Base* const extension = frame->extension_start;
      extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& metadata =
        *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                            XLA_FFI_API_MINOR};
    metadata.traits = 0;
    return nullptr;
  }
  try {
    execute(*frame);
    return nullptr;
  } catch (const std::exception& error) {
    const std::string message = std::string("cliffless: ") + error.what();
    XLA_FFI_Error_Create_Args request{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                      message.c_str(), XLA_FFI_Error_Code_INTERNAL};
    return frame->api->XLA_FFI_Error_Create(&request);
  }
}

}  // namespace

void bind_jax(nb::module_& module) {
  nb::module_ jax = module.def_submodule("jax");
  jax.def("handler", [] { return nb::capsule(reinterpret_cast<const void*>(&handle)); });
  nb::class_<Ledger::Entry>(jax, "Entry")
      .def_ro("calls", &Ledger::Entry::calls)
      .def_ro("seconds", &Ledger::Entry::seconds)
      .def_ro("warm_seconds", &Ledger::Entry::warm_seconds)
      .def_ro("longest_span", &Ledger::Entry::longest_span)
      .def_ro("warm_span", &Ledger::Entry::warm_span)
      .def_ro("first_start", &Ledger::Entry::first_start)
      .def_ro("threads", &Ledger::Entry::threads)
      .def_ro("plan", &Ledger::Entry::plan);
  nb::class_<Ledger>(jax, "Ledger").def(nb::init<>()).def("entries", &Ledger::entries);
}

}  // namespace cliffless::binding
