#include "jobs/process/child.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/system.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// A child that stops reading must not take the watchdog down with it.
constexpr timeval kMaxStall{.tv_sec = 10};
/// A process that is stuck in a driver outlasts even SIGKILL.
constexpr auto kMaxDeath = 20s;

}  // namespace

Child::Child(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot make a socket for the engine: {}", system_message(errno));
  }
  channel_.emplace(Descriptor(ends[0]));
  const Descriptor theirs(ends[1]);
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(ends[0], SOL_SOCKET, option, &kMaxStall, sizeof kMaxStall);

  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), kEngineDescriptor);
  const int error = posix_spawn(&pid_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error("cannot start {}: {}", command[0], system_message(error));
}

std::optional<int> Child::wait(std::chrono::milliseconds timeout) const {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (int status = 0;; std::this_thread::sleep_for(5ms)) {
    if (waitpid(pid_, &status, WNOHANG) != 0) return status;
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
  }
}

std::string Child::end(std::chrono::milliseconds grace) {
  if (pid_ == 0) return "";
  const std::optional<int> status = wait(grace);
  if (!status) {
    kill(pid_, SIGKILL);
    wait(kMaxDeath);
  }
  pid_ = 0;
  if (!status) return "it stopped answering";
  return WIFSIGNALED(*status) ? formatted("it was killed by signal {}", WTERMSIG(*status))
                              : formatted("it exited with status {}", WEXITSTATUS(*status));
}

}  // namespace tandem
