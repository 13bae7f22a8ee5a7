// The tables of the queue, and their versions.
#pragma once

#include "jobs/sqlite.h"

namespace tandem {

/// Opens the file and brings it up to date. One that a later release wrote is an InputError, and is left untouched.
Database open_queue_database(const std::filesystem::path& file);

}  // namespace tandem
