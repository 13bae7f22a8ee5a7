// Puts the queue, the supervisor and the routes together.
#pragma once

#include "engine/options.h"
#include "jobs/supervisor.h"

namespace tandem {

struct ServerOptions {
  std::string host;
  int port = 0;
  std::string api_key;
  /// The same as the engine's process has.
  EngineOptions engine;
  /// What every request starts from.
  Request defaults;
  QueueOptions queue;
  SupervisorOptions supervisor;
};

struct ServerHooks {
  std::function<void(const std::string& url)> on_listening;
  std::function<bool()> should_stop;
  /// Only replies are left to send.
  std::function<void()> on_drained;
};

/// Serves until it should stop, finishes the images in hand, and returns. Jobs that are waiting stay in the queue.
void run_server(ServerOptions options, const ServerHooks& hooks);

}  // namespace tandem
