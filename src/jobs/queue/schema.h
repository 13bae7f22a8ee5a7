// The tables of the queue, and their versions.
#pragma once

#include "jobs/queue/data_folder.h"
#include "jobs/queue/sqlite.h"

namespace tandem {

/// Throws an InputError for a `user_version` that a later release wrote.
void check_version(int64_t version, const std::filesystem::path& file);

/// Opens the folder's database and brings it up to date. One that is damaged, or that a later release wrote, is an
/// InputError, and is left untouched.
Database open_queue_database(const DataFolder& folder);

}  // namespace tandem
