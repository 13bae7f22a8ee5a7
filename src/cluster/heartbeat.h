// A worker's heartbeat: its EngineStatus, as a message to the server.
#pragma once

#include "cluster/valkey_queue.h"
#include "jobs/status_store.h"

namespace tandem {

Message to_heartbeat(const EngineStatus& status);
EngineStatus from_heartbeat(const Message& heartbeat);

}  // namespace tandem
