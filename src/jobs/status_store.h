// What the engine is doing, for anyone to read at any time. The Executor writes it.
#pragma once

#include <bitset>
#include <map>

#include "base/system.h"
#include "engine/options.h"
#include "jobs/event_log.h"
#include "jobs/job.h"

namespace tandem {

enum class EngineState { Starting, Ready, Unloaded, Failed };

/// An image that devices have taken.
struct RunningImage {
  std::string job;
  int position = 0;
  std::vector<int> devices;
  int steps = 0;
  int done = 0;
  /// A JPEG, or empty.
  std::string preview;
  /// Its previews go in no event.
  bool is_private = false;
  Stopwatch watch;
  /// The only key that learns of it. Empty for none.
  std::string owner;
};

struct DeviceState {
  /// What does not change: "id", "name", "kind", "total_bytes" and "limit_bytes", and in a cluster "worker".
  Json info;
  int64_t used_bytes = 0;
  bool available = true;
  /// Whether it had an image at each of the latest samples.
  std::bitset<100> busy;

  double load() const { return static_cast<double>(busy.count()) / static_cast<double>(busy.size()); }
};

struct WorkerState {
  std::string name;
  EngineState state = EngineState::Starting;
  std::string error;
};

/// Of one engine, or of a cluster's engines taken together.
struct EngineStatus {
  EngineState state = EngineState::Starting;
  /// Why it last died, until it is ready again.
  std::string error;
  int restarts = 0;
  std::string mode;
  /// As JSON.
  std::string plan = "null";
  std::map<int, DeviceState> devices;
  /// By their index, so the oldest comes first.
  std::map<int, RunningImage> running_images;
  std::vector<WorkerState> workers;

  bool can_serve() const { return state == EngineState::Ready || state == EngineState::Unloaded; }
  /// Null for a device that is idle.
  const RunningImage* image_on(int device) const;
};

std::string_view name_of(EngineState state);
/// An unknown name is Failed.
EngineState engine_state_named(std::string_view name);
/// The state, the devices and the workers. Only the jobs of the key `viewer` are named.
Json to_json(const EngineStatus& status, std::string_view viewer);

/// Thread-safe, and never waits for the disk or the engine.
class StatusStore {
 public:
  StatusStore(EventLog& event_log, const PlacementOptions& placement);

  EngineStatus read() const;
  /// Also publishes the event "devices".
  void change(const std::function<void(EngineStatus&)>& edit);
  /// Publishes the event "progress".
  void note_steps(int order, int done, std::string_view preview);
  /// To be called often. Every tenth of a second, it notes which devices are busy.
  void sample();

 private:
  EventLog& event_log_;
  mutable std::mutex mutex_;
  EngineStatus status_;
  Stopwatch since_sample_;
};

}  // namespace tandem
