// One machine of a cluster: a supervised engine that takes its images from Valkey.
#pragma once

#include "cluster/address.h"
#include "jobs/process/supervisor.h"

namespace tandem {

struct WorkerOptions {
  std::optional<ValkeyAddress> valkey;
  std::string name;
  /// The options that the engine's process is started with.
  EngineOptions engine;
  SupervisorOptions supervisor;
};

/// Works until `should_stop`, finishes the running images, and returns once it has sent them. `on_drained` is called
/// when only the sending is left. `should_stop` is called from several threads. The worker survives outages of Valkey
/// and of the server.
void run_worker(const WorkerOptions& options, const Condition& should_stop, const std::function<void()>& on_drained);

}  // namespace tandem
