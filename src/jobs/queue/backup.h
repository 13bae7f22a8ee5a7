// Copies a data folder as it is at one moment, whether or not a server is using it.
#pragma once

#include "jobs/queue/data_layout.h"

namespace tandem {

struct BackupSummary {
  int64_t jobs = 0;
  int64_t files = 0;
  int64_t bytes = 0;
  /// Those that the database lists and the source lacks. Each is logged.
  int64_t lost_files = 0;
};

/// `target` must be new or empty. It keeps the source's version of the schema, and leaves out private jobs. No server
/// will open it unless this has returned.
BackupSummary back_up(const DataLayout& source, const DataLayout& target);

}  // namespace tandem
