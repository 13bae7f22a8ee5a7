// The open connections. Each gets a thread once its first call's line and headers have come. When all are taken, a
// newcomer displaces the one that has gone longest without an admitted call. Addresses play no part, since behind a
// proxy they are all the same.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>

#include "formats/file.h"
#include "server/http.h"

namespace tandem {

/// Thread-safe.
class ConnectionTable {
 public:
  /// Runs on a thread of its own, and is told what is left of the time for the first head. The socket then closes.
  using Serve = std::function<void(int socket, double head_seconds)>;

  ConnectionTable(const HttpLimits& limits, Serve serve);
  /// Ends the connections that have no admitted call, and waits for the others.
  ~ConnectionTable();

  /// Accepts connections until `stop`. For one thread.
  void accept_until(const std::stop_token& stop, int listening);
  /// Keeps a connection for as long as its call lasts. Returns false if it has been displaced already.
  bool protect(int socket);
  /// After each call. Returns false if the server is stopping.
  bool release(int socket);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Descriptor socket;
    Clock::time_point accepted = Clock::now();
    /// It is not displaced before this, and the earliest goes first.
    Clock::time_point kept_until;
    /// How often bytes have come while it had no thread.
    int pieces = 0;
    bool has_thread = false;
    bool is_protected = false;
    bool is_displaced = false;
  };

  bool make_room(std::unique_lock<std::mutex>& lock);
  bool is_idle();
  void add(Descriptor socket);
  void on_input(int socket, bool has_ended);
  void end_late_heads();
  void remove_waiting(int socket);
  void give_thread(Entry& entry);
  double head_seconds_left(const Entry& entry) const;
  void run_thread();

  HttpLimits limits_;
  Serve serve_;
  /// Watches the listening socket, and those that have no thread.
  Descriptor epoll_;
  std::mutex mutex_;
  std::condition_variable closed_;
  std::map<int, Entry> entries_;
  /// The sockets that no thread has taken yet.
  std::deque<int> arrivals_;
  std::condition_variable arrived_;
  int threads_ = 0;
  int idle_threads_ = 0;
  bool is_stopping_ = false;
};

}  // namespace tandem
