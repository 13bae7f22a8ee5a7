// Any user of the machine can read a process's command line.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tandem::cli {

/// The command line less --api-key and --queue, which the engine's process has no use for.
std::vector<std::string> without_secrets(std::span<char*> argv);

/// Writes over the key, and any password of the queue, where the process list reads them.
void hide_secrets(std::span<char*> argv);

}  // namespace tandem::cli
