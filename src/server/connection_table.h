// The open connections, each with a thread. When all are taken, a newcomer displaces the one that has gone longest
// without an admitted call. Addresses play no part, since behind a proxy they are all the same.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "formats/file.h"

namespace tandem {

/// Thread-safe.
class ConnectionTable {
 public:
  ConnectionTable(int limit, std::function<void(int socket)> serve) : limit_(limit), serve_(std::move(serve)) {}
  /// Ends the connections that have no admitted call, and waits for the others.
  ~ConnectionTable();

  /// Runs `serve` on a thread of its own, and then closes the socket. For one thread.
  void add(Descriptor socket);
  /// Keeps a connection for as long as its call lasts. Returns false if it has been displaced already.
  bool protect(int socket);
  /// After each call. Returns false if the server is stopping.
  bool release(int socket);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    Descriptor socket;
    Clock::time_point released = Clock::now();
    bool is_protected = false;
    bool is_displaced = false;
  };

  bool make_room(std::unique_lock<std::mutex>& lock);
  void run_thread();

  int limit_;
  std::function<void(int)> serve_;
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
