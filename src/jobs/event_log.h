// The latest events, for any number of readers. A writer never waits for a reader: one that falls behind is told so.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace tandem {

/// Thread-safe.
class EventLog {
 public:
  struct Event {
    std::string name;
    /// JSON, on one line.
    std::string data;
  };
  using Events = std::vector<std::shared_ptr<const Event>>;

  /// Where a new reader is. It begins, as one that has missed events does, with the event "resync".
  static constexpr int64_t kNewReader = -1;

  void publish(std::string name, std::string data);
  /// Waits for events past `position`, and moves it on.
  Events read(int64_t& position, std::chrono::milliseconds timeout);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<const Event>> events_;
  int64_t published_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tandem
