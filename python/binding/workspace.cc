#include "workspace.h"

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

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

struct Spares {
  std::mutex mutex;
  std::vector<Buffer> buffers;
};

Spares& spares() {
  static Spares& all = *new Spares;  // A framework's threads may outlive static objects.
  return all;
}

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

SharedWorkspace::SharedWorkspace() {
  const std::scoped_lock lock(spares().mutex);
  if (spares().buffers.empty() || buffer.size > 0) return;
  buffer = std::move(spares().buffers.back());
  spares().buffers.pop_back();
}

SharedWorkspace::~SharedWorkspace() {
  const std::scoped_lock lock(spares().mutex);
  if (buffer.size > 0) spares().buffers.push_back(std::exchange(buffer, {}));
}

}  // namespace cliffless::binding
