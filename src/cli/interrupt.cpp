#include "cli/interrupt.h"

#include <atomic>
#include <csignal>
#include <mutex>

#include "base/error.h"
#include "base/log.h"

namespace tandem::cli {
namespace {

std::atomic<int> caught = 0;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (caught.exchange(signal) == 0) return;
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool interrupted() {
  if (caught == 0) return false;
  static std::once_flag told;
  std::call_once(told, [] { log::info("Stopping. Ctrl-C again stops at once."); });
  return true;
}

void check_interrupt() {
  if (interrupted()) throw Cancelled();
}

int end_as_interrupted() { return 128 + caught; }

}  // namespace tandem::cli
