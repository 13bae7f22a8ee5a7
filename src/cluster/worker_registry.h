// The workers that the server hears from, shown on its board as if they were one engine.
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
  /// Nobody can be heard, for this reason, until `refresh` is next called.
  void remove_all(const std::string& reason);
  /// To be called often. It removes those that have fallen silent, and brings the board up to date.
  void refresh();

  /// The ids of those that can take work, with the most memory first.
  std::vector<std::string> serving() const;
  /// What the board calls it, if it is here.
  std::optional<std::string> name_of(const std::string& id) const;
  /// Whether there are workers, and all whose engines have not failed are among `ids`.
  bool all_live_workers_in(const std::set<std::string>& ids) const;
  /// Whether one has left so lately that it is likely to come back.
  bool has_recent_departure() const;
  /// For when a worker may have been here lately, unheard.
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
  /// The board's number for each worker's drawings.
  std::map<std::pair<std::string, int>, int> numbers_;
  int next_number_ = 0;
  int restarts_ = 0;
  std::string plan_;
  bool has_changed_ = true;
  Stopwatch since_published_;
  Stopwatch since_start_;
  /// By name, since a worker that restarts has a new id.
  std::map<std::string, Stopwatch> departures_;
};

}  // namespace tandem
