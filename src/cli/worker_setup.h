// What `serve` and `worker` share: both keep an engine at work, in a child that runs the same command line.
#pragma once

#include "cli/commands.h"
#include "cluster/worker.h"

namespace tandem::cli {

/// Paths among `defaults` become the names by which they are offered. In that child, this runs the engine instead, and
/// never returns.
WorkerOptions set_up_work(const Arguments& arguments, Request& defaults);

/// "90", "90s", "10m", "12h", "30d" or "2w". Empty is zero. "6M" could be months, and is an InputError.
double parse_seconds(std::string_view text, std::string_view option);

/// For when the work is done, and a peer that sends a byte a second must not keep the process for ever.
void exit_soon();

}  // namespace tandem::cli
