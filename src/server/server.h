// Puts the queue, the executor and the routes together.
#pragma once

#include "cluster/worker.h"
#include "jobs/queue/queue.h"

namespace tandem {

struct ServerOptions {
  std::string host;
  int port = 0;
  std::string api_key;
  std::vector<std::string> allowed_origins;
  /// What every request starts from.
  Request defaults;
  QueueOptions queue;
  /// This machine's engine. Without `valkey`, it takes jobs straight from the queue.
  WorkerOptions worker;
  /// If false, only a cluster's other workers make images.
  bool has_devices = true;
};

struct ServerHooks {
  std::function<void(const std::string& url)> on_listening;
  /// Called from several threads.
  Condition should_stop;
  /// Called when the running images are finished, and only replies are left to send.
  std::function<void()> on_drained;
};

/// Serves until `should_stop`, finishes the running images, and returns. Jobs that are waiting stay in the queue.
void run_server(const ServerOptions& options, const ServerHooks& hooks);

}  // namespace tandem
