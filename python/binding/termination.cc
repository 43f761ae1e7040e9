#include "termination.h"

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <ctime>

#include "gil.h"

namespace cliffless::binding {
namespace {

// Far more than a summary takes, and less than the 30 s that most schedulers allow.
constexpr std::time_t kGraceSeconds = 20;

struct sigaction pythons;
std::atomic<bool> is_deferred{false};
std::atomic<bool> has_arrived{false};
timer_t deadline;
sem_t arrival;

void handle(int number) {
  if (!is_deferred.load()) {
    static_cast<void>(std::signal(number, SIG_DFL));
    static_cast<void>(std::raise(number));
    return;
  }
  if (!has_arrived.exchange(true)) {
    const itimerspec once{.it_interval = {}, .it_value = {.tv_sec = kGraceSeconds, .tv_nsec = 0}};
    timer_settime(deadline, 0, &once, nullptr);
    sem_post(&arrival);
  }
  pythons.sa_handler(number);
}

void intercept() {
  sigaction(SIGTERM, nullptr, &pythons);
  struct sigaction ours = pythons;
  ours.sa_handler = handle;
  sigaction(SIGTERM, &ours, nullptr);
}

void defer() {
  if (is_deferred.load()) return;
  sigevent last_resort{};
  last_resort.sigev_notify = SIGEV_SIGNAL;
  last_resort.sigev_signo = SIGKILL;
  sem_init(&arrival, 0, 0);
  is_deferred.store(timer_create(CLOCK_MONOTONIC, &last_resort, &deadline) == 0);
}

void wait() {
  const WithoutGil unlocked;
  while (sem_wait(&arrival) != 0) continue;  // Another signal came between.
}

}  // namespace

void bind_termination(nanobind::module_& module) {
  pthread_atfork(nullptr, nullptr, [] {  // A child has no timer.
    is_deferred.store(false);
    has_arrived.store(false);
  });
  module.def_submodule("termination")
      .def("intercept", &intercept)
      .def("defer", &defer)
      .def("wait", &wait);
}

}  // namespace cliffless::binding
