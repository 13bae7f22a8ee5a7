#include "server/connection_table.h"

#include <sys/socket.h>

#include <thread>

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// However fast others connect, a client has this long to send its key.
constexpr auto kGrace = 50ms;
/// Those that are displaced end in their own time, so that a burst of newcomers does not wait for each in turn.
constexpr int kMaxEnding = 256;

}  // namespace

ConnectionTable::~ConnectionTable() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  // Reading ends, and a reply that is under way may finish.
  for (auto& [socket, entry] : entries_) {
    if (entry.is_protected) continue;
    entry.is_displaced = true;
    shutdown(socket, SHUT_RD);
  }
  closed_.wait(lock, [&] { return entries_.empty(); });
}

bool ConnectionTable::make_room(std::unique_lock<std::mutex>& lock) {
  for (;; closed_.wait_for(lock, 5ms)) {
    int open = 0;
    Entry* oldest = nullptr;
    for (auto& [socket, entry] : entries_) {
      if (entry.is_displaced) continue;
      ++open;
      if (!entry.is_protected && (oldest == nullptr || entry.released < oldest->released)) oldest = &entry;
    }
    if (open < limit_) return true;
    if (oldest == nullptr) return false;
    if (Clock::now() - oldest->released < kGrace || std::ssize(entries_) - open >= kMaxEnding) continue;
    oldest->is_displaced = true;
    shutdown(oldest->socket.get(), SHUT_RDWR);
    return true;
  }
}

void ConnectionTable::add(Descriptor socket, std::function<void(int)> serve) {
  std::unique_lock lock(mutex_);
  if (!make_room(lock)) return;
  const int number = socket.get();
  entries_[number] = {std::move(socket)};
  try {
    std::thread([this, number, serve = std::move(serve)] {
      serve(number);
      const std::scoped_lock done(mutex_);
      entries_.erase(number);
      closed_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    entries_.erase(number);
  }
}

bool ConnectionTable::protect(int socket) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(socket);
  entry.is_protected = !entry.is_displaced;
  return entry.is_protected;
}

bool ConnectionTable::release(int socket) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(socket);
  entry.is_protected = false;
  entry.released = Clock::now();
  return !is_stopping_;
}

}  // namespace tandem
