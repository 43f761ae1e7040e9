#include "workspace.h"

#include <memory>

#include "cliffless/machine.h"

namespace cliffless::binding {
namespace {

// Room for each thread's tiles, and for what they share. A call that needs more runs long enough
// to pay for its own page faults.
std::size_t most_kept_bytes() {
  static const auto threads = static_cast<std::size_t>(Machine::current().threads);
  return (128 + 32 * threads) << 20;
}

struct Buffer {
  std::unique_ptr<std::byte[]> data;
  std::size_t size = 0;
};

thread_local Buffer buffer;

}  // namespace

Workspace::Workspace(std::size_t bytes) {
  if (bytes > buffer.size) {
    buffer = {};  // First, so that the old and the new buffer never add up.
    buffer = {std::make_unique_for_overwrite<std::byte[]>(bytes), bytes};
  }
  bytes_ = {buffer.data.get(), bytes};
}

Workspace::~Workspace() {
  if (buffer.size > most_kept_bytes()) buffer = {};
}

}  // namespace cliffless::binding
