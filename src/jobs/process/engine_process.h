// What runs in the server's child: an Engine that takes its work from the channel. After a GPU fault only a new process
// can use the card, so the server itself never opens one.
#pragma once

#include "engine/options.h"

namespace tandem {

/// Serves until it is told to close, and ends the process. With `only_probe`, it measures its devices afresh and says
/// that it is ready, and no more.
[[noreturn]] void run_engine_process(EngineOptions options, bool only_probe);

}  // namespace tandem
