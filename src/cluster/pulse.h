// A worker's heartbeat: all that is on its board, as a letter.
#pragma once

#include "cluster/streams.h"
#include "jobs/board.h"

namespace tandem {

Message to_pulse(const EngineStatus& status);
EngineStatus from_pulse(const Message& pulse);

}  // namespace tandem
