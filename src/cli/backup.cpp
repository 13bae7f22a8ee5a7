#include "jobs/queue/backup.h"

#include <iostream>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/data_dir.h"

namespace tandem::cli {

void backup(const Arguments& arguments) {
  const DataLayout source(data_dir(arguments.data_dir));
  const BackupSummary copied = back_up(source, DataLayout(arguments.backup_folder));
  log::info("Copied {} jobs and {} files, {} in all, to:", copied.jobs, copied.files, format_bytes(copied.bytes));
  std::cout << arguments.backup_folder << '\n';
  if (copied.lost_files > 0) {
    throw Error("the backup can be used, but lacks {} files that are missing from {}", copied.lost_files,
                source.root().string());
  }
}

}  // namespace tandem::cli
