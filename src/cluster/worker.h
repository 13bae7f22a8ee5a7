// One machine of a cluster: a supervised engine that takes its images from Valkey.
#pragma once

#include "cluster/address.h"
#include "jobs/process/supervisor.h"

namespace tandem {

struct WorkerOptions {
  std::optional<ValkeyAddress> valkey;
  std::string name;
  /// The same as the engine's process has.
  EngineOptions engine;
  SupervisorOptions supervisor;
};

/// Works until it should stop, finishes the images in hand, and returns once it has sent them. `on_drained` is called
/// when only that is left. Any thread may ask `should_stop`. It outlasts any absence of Valkey or the server.
void run_worker(const WorkerOptions& options, const Condition& should_stop, const std::function<void()>& on_drained);

}  // namespace tandem
