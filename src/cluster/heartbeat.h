// A worker's heartbeat: all that is on its board, as a letter.
#pragma once

#include "cluster/valkey_queue.h"
#include "jobs/status_store.h"

namespace tandem {

Message to_heartbeat(const EngineStatus& status);
EngineStatus from_heartbeat(const Message& heartbeat);

}  // namespace tandem
