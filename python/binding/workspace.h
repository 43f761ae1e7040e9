#pragma once

#include <cstddef>
#include <span>

namespace cliffless::binding {

// Lends the calling thread's scratch buffer for one call. The buffer outlives the call, because
// faulting in fresh pages costs more than most kernels do.
class Workspace {
 public:
  explicit Workspace(std::size_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

// While it lives, this thread's buffer is one of those that all threads share. For a caller whose
// calls move among many threads, each of which would otherwise keep its own.
class SharedWorkspace {
 public:
  SharedWorkspace();
  SharedWorkspace(const SharedWorkspace&) = delete;
  SharedWorkspace& operator=(const SharedWorkspace&) = delete;
  ~SharedWorkspace();
};

}  // namespace cliffless::binding
