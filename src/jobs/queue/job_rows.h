// Reads a job from its rows. A row that makes no sense gives a job that has failed, which can be listed and deleted.
#pragma once

#include "jobs/job.h"
#include "jobs/queue/sqlite.h"

namespace tandem {

/// The same error for a job that never was, one that has gone, and another key's.
[[noreturn]] void refuse_absent_job(const std::string& id);

/// Each of these throws that error.
JobSummary read_summary(Database& database, const std::string& id);
JobSummary read_own_summary(Database& database, const std::string& owner, const std::string& id);
/// A job whose row is damaged has an `error` even if it has not ended yet.
Job read_job_without_images(Database& database, const std::string& id);
Job read_job(Database& database, const std::string& id);

}  // namespace tandem
