// The workers that the server gets heartbeats from. Their statuses are merged into the StatusStore, as if of one
// engine.
#pragma once

#include <set>

#include "jobs/status_store.h"

namespace tandem {

/// Thread-safe.
class WorkerRegistry {
 public:
  explicit WorkerRegistry(StatusStore& status_store) : status_store_(status_store) {}

  void on_message(const std::string& id, const std::string& name, EngineStatus status);
  void remove(const std::string& id);
  /// Removes every worker because Valkey is unreachable. `reason` is the status's error until the next `refresh`.
  void remove_all(const std::string& reason);
  /// Removes the workers whose heartbeats have stopped, and updates the StatusStore. Call it often.
  void refresh();

  /// The ids of the workers that can take orders, with the most memory first.
  std::vector<std::string> serving() const;
  /// The worker's unique display name, if it is registered.
  std::optional<std::string> name_of(const std::string& id) const;
  /// Whether there are workers, and all whose engines have not failed are among `ids`.
  bool all_live_workers_in(const std::set<std::string>& ids) const;
  /// Whether a worker left so recently that it is likely to come back.
  bool has_recent_departure() const;
  /// Acts as if a worker had just left. For a server that restarts with queued jobs, and cannot know its earlier
  /// workers.
  void assume_recent_departure();

 private:
  struct Worker {
    std::string name;
    EngineStatus status;
    Stopwatch since_heartbeat;
  };

  // These are called under the mutex.
  void remove_if(const std::function<bool(const std::string& id, const Worker&)>& has_left, std::string_view how);
  std::vector<std::string> by_memory_descending() const;
  void publish(const std::string& error);

  StatusStore& status_store_;
  mutable std::mutex mutex_;
  std::map<std::string, Worker> workers_;
  /// The StatusStore's number for each running image, by the worker's id and the worker's own number for the image.
  std::map<std::pair<std::string, int>, int> numbers_;
  int next_number_ = 0;
  int restarts_ = 0;
  std::string plan_;
  bool has_changed_ = true;
  Stopwatch since_published_;
  Stopwatch since_start_;
  /// When each worker left. By name, since a worker that restarts has a new id.
  std::map<std::string, Stopwatch> departures_;
};

}  // namespace tandem
