// Puts the queue, the workforce and the routes together.
#pragma once

#include "cluster/worker.h"
#include "jobs/queue/queue.h"

namespace tandem {

struct ServerOptions {
  std::string host;
  int port = 0;
  std::string api_key;
  /// What every request starts from.
  Request defaults;
  QueueOptions queue;
  /// How this machine works. Without `valkey`, it does so straight from the queue.
  WorkerOptions worker;
  /// If not, it leaves all the work to a cluster's other workers.
  bool has_devices = true;
};

struct ServerHooks {
  std::function<void(const std::string& url)> on_listening;
  /// Any thread may ask.
  Condition should_stop;
  /// Only replies are left to send.
  std::function<void()> on_drained;
};

/// Serves until it should stop, finishes the images in hand, and returns. Jobs that are waiting stay in the queue.
void run_server(const ServerOptions& options, const ServerHooks& hooks);

}  // namespace tandem
