#include "native/interrupts.h"

#include <atomic>
#include <csignal>

namespace tandem::python {
namespace {

std::atomic<unsigned> count = 0;
std::atomic<void (*)(int)> pythons = nullptr;

void on_interrupt(int signal) {
  ++count;
  pythons.load()(signal);
}

}  // namespace

void count_interrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto handler = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || handler == SIG_DFL || handler == SIG_IGN) return;
  if (pythons == nullptr) pythons = handler;
  // Any other handler came after this one and may call it, so passing a signal on to that would never end.
  if (handler != pythons) return;
  action.sa_handler = on_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

unsigned interrupts() { return count; }

}  // namespace tandem::python
