#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace cliffless::binding {

template <class Take>
void take_gil(const Take& take) {
  try {
    take();
  } catch (...) {
    // Python is shutting down, and ends this daemon thread by unwinding it, which would abort
    // the process. Wait for the exit instead, as Python itself does from 3.14.
    while (true) pause();
  }
}

// Releases the GIL while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

// Holds the GIL while it lives, on any thread.
class WithGil {
 public:
  WithGil() {
    take_gil([&] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() {
    if (PyGILState_Check() != 0) PyGILState_Release(state_);  // Not while Python ends the thread.
  }

 private:
  PyGILState_STATE state_{};
};

}  // namespace cliffless::binding
