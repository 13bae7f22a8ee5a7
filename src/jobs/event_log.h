// The latest events, for any number of readers, each of whom gets only those of one API key. A writer never waits for a
// reader: one that falls behind is told so.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

/// In place of the event "job", for one that is too large to be written out after each image. Its data is
/// {"id": ..., "has_ended": ...}, and the reader fetches the job at its own pace.
constexpr std::string_view kLargeJobEvent = "large_job";

/// Thread-safe.
class EventLog {
 public:
  struct Event {
    std::string name;
    /// JSON, on one line.
    std::string data;
  };
  using Events = std::vector<Event>;

  void publish(const std::string& key, std::string name, std::string data);
  /// The keys in `by_key` get their own data.
  void publish_to_all(std::string name, std::string data, std::map<std::string, std::string> by_key);
  /// The position of a reader that wants only what is published from now on.
  int64_t end();
  /// Waits for events past `position`, and moves it on. It returns a few at a time, and none if all were for others.
  /// One that has missed events gets "resync".
  Events read(const std::string& key, int64_t& position, std::chrono::milliseconds timeout);

 private:
  struct Entry {
    std::string name;
    std::map<std::string, std::string> by_key;
    std::optional<std::string> for_others;

    int64_t bytes() const;
  };

  void append(Entry entry);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  int64_t published_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tandem
