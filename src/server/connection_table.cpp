#include "server/connection_table.h"

#include <sys/resource.h>
#include <sys/socket.h>

#include <thread>

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// However fast others connect, a client has this long to send its key.
constexpr auto kGrace = 50ms;
/// Those that are displaced end in their own time, so that a burst of newcomers does not wait for each in turn.
constexpr int kMaxEnding = 256;
/// Starting a thread maps its stack, which may have to wait for another call's large allocation. So threads are reused.
constexpr auto kMaxIdle = 30s;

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
  arrived_.notify_all();
  closed_.wait(lock, [&] { return threads_ == 0; });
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

void ConnectionTable::add(Descriptor socket) {
  std::unique_lock lock(mutex_);
  if (!make_room(lock)) return;
  try {
    if (idle_threads_ <= std::ssize(arrivals_)) {
      std::thread(&ConnectionTable::run_thread, this).detach();
      ++threads_;
      ++idle_threads_;
    }
  } catch (const std::system_error&) {
    return;
  }
  const int number = arrivals_.emplace_back(socket.get());
  entries_[number] = {std::move(socket)};
  arrived_.notify_one();
}

void ConnectionTable::run_thread() {
  const int priority = getpriority(PRIO_PROCESS, 0);
  std::unique_lock lock(mutex_);
  for (;; ++idle_threads_) {
    arrived_.wait_for(lock, kMaxIdle, [&] { return !arrivals_.empty() || is_stopping_; });
    --idle_threads_;
    if (arrivals_.empty()) break;
    const int socket = arrivals_.front();
    arrivals_.pop_front();
    lock.unlock();
    serve_(socket);
    lock.lock();
    entries_.erase(socket);
    closed_.notify_all();
    // A call may have lowered this thread's priority for good.
    if (getpriority(PRIO_PROCESS, 0) != priority) break;
  }
  --threads_;
  closed_.notify_all();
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
