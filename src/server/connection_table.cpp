#include "server/connection_table.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/system.h"

namespace tandem {
namespace {

using namespace std::chrono_literals;

/// However fast others connect, a client has this long to send its key.
constexpr auto kGrace = 50ms;
/// Once it has, a thread has this long to check the key, even on a busy machine.
constexpr auto kGraceForThread = 500ms;
/// Those that are displaced end in their own time, so that a burst of newcomers does not wait for each in turn.
constexpr int kMaxEnding = 256;
/// Starting a thread maps its stack, which may have to wait for another call's large allocation. So threads are reused.
constexpr auto kMaxIdle = 30s;
/// Each look at a head copies all that has come. So one that is longer, or comes in more pieces, is left to a thread.
constexpr size_t kPeekBytes = 4 * kKiB;
constexpr int kMaxPieces = 16;
/// A late head is answered by a thread. So many are in each period, lest a crowd of them hold up the other calls.
constexpr auto kSweepPeriod = 25ms;
constexpr int kLateHeadsInSweep = 16;

bool head_has_come(int socket) {
  std::array<char, kPeekBytes> bytes{};
  const ssize_t count = recv(socket, bytes.data(), bytes.size(), MSG_PEEK | MSG_DONTWAIT);
  const std::string_view head(bytes.data(), std::max<ssize_t>(count, 0));
  return head.size() == kPeekBytes || head.find("\n\r\n") != std::string_view::npos ||
         head.find("\n\n") != std::string_view::npos;
}

bool watch(int epoll, int socket, uint32_t events) {
  epoll_event event{events, {.fd = socket}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0;
}

}  // namespace

ConnectionTable::ConnectionTable(const HttpLimits& limits, Serve serve)
    : limits_(limits), serve_(std::move(serve)), epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw Error("cannot watch connections: {}", system_message(errno));
}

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
      if (!entry.is_protected && (oldest == nullptr || entry.kept_until < oldest->kept_until)) oldest = &entry;
    }
    if (open < limits_.connections) return true;
    if (oldest == nullptr) return false;
    if (Clock::now() < oldest->kept_until || std::ssize(entries_) - open >= kMaxEnding) continue;
    const int socket = oldest->socket.get();
    if (oldest->has_thread) {
      oldest->is_displaced = true;
      shutdown(socket, SHUT_RDWR);
    } else if (head_has_come(socket)) {
      give_thread(*oldest);
      continue;
    } else {
      remove_waiting(socket);
    }
    return true;
  }
}

void ConnectionTable::accept_until(const std::stop_token& stop, int listening) {
  const std::stop_callback wake(stop, [&] { shutdown(listening, SHUT_RDWR); });
  fcntl(listening, F_SETFL, O_NONBLOCK);
  watch(epoll_.get(), listening, EPOLLIN);
  std::array<epoll_event, 64> events{};
  for (Clock::time_point sweep; !stop.stop_requested();) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), is_idle() ? -1 : kSweepPeriod.count());
    bool has_newcomer = false;
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.fd == listening) {
        has_newcomer = true;
      } else {
        on_input(event.data.fd, (event.events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0);
      }
    }
    if (Clock::now() >= sweep) {
      end_late_heads();
      sweep = Clock::now() + kSweepPeriod;
    }
    if (!has_newcomer) continue;
    if (Descriptor socket(accept4(listening, nullptr, nullptr, SOCK_CLOEXEC)); socket) {
      add(std::move(socket));
    } else {
      std::this_thread::sleep_for(1ms);  // Descriptors may have run out.
    }
  }
}

bool ConnectionTable::is_idle() {
  const std::scoped_lock lock(mutex_);
  return entries_.empty();
}

void ConnectionTable::add(Descriptor socket) {
  std::unique_lock lock(mutex_);
  const int number = socket.get();
  if (make_room(lock) && watch(epoll_.get(), number, EPOLLIN | EPOLLRDHUP | EPOLLET))
    entries_[number] = {.socket = std::move(socket), .kept_until = Clock::now() + kGrace};
}

void ConnectionTable::on_input(int socket, bool has_ended) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_.at(socket);
  if (++entry.pieces > kMaxPieces || head_has_come(socket)) {
    give_thread(entry);
  } else if (has_ended) {
    remove_waiting(socket);
  }
}

void ConnectionTable::end_late_heads() {
  const std::scoped_lock lock(mutex_);
  int answered = 0;
  for (auto next = entries_.begin(); next != entries_.end() && answered < kLateHeadsInSweep;) {
    auto& [socket, entry] = *next++;
    if (entry.has_thread || head_seconds_left(entry) > 0) continue;
    if (entry.pieces == 0) {
      remove_waiting(socket);
    } else {
      give_thread(entry);
      ++answered;
    }
  }
}

// A child process may hold a copy of the socket for a moment, and closing alone would then leave it watched.
void ConnectionTable::remove_waiting(int socket) {
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  entries_.erase(socket);
}

double ConnectionTable::head_seconds_left(const Entry& entry) const {
  return limits_.head_seconds - std::chrono::duration<double>(Clock::now() - entry.accepted).count();
}

void ConnectionTable::give_thread(Entry& entry) {
  try {
    if (idle_threads_ <= std::ssize(arrivals_)) {
      std::thread(&ConnectionTable::run_thread, this).detach();
      ++threads_;
      ++idle_threads_;
    }
  } catch (const std::system_error&) {
    return remove_waiting(entry.socket.get());
  }
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, entry.socket.get(), nullptr);
  entry.has_thread = true;
  if (head_has_come(entry.socket.get())) entry.kept_until = Clock::now() + kGraceForThread;
  arrivals_.push_back(entry.socket.get());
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
    const double head_seconds = head_seconds_left(entries_.at(socket));
    lock.unlock();
    serve_(socket, head_seconds);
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
  entry.kept_until = Clock::now() + kGrace;
  return !is_stopping_;
}

}  // namespace tandem
