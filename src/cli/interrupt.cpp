#include "cli/interrupt.h"

#include <atomic>
#include <csignal>

#include "base/error.h"

namespace tandem::cli {
namespace {

std::atomic<int> caught = 0;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { caught = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void check_interrupt() {
  if (caught != 0) throw Cancelled();
}

int end_as_interrupted() { return 128 + caught; }

}  // namespace tandem::cli
