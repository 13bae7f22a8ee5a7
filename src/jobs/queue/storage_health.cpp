#include "jobs/queue/storage_health.h"

#include "base/log.h"

namespace tandem {

void StorageHealth::note(Fault fault, const std::string& message) {
  if (faults_.at(static_cast<size_t>(fault)).exchange(true)) return;
  log::warn("{}{}", message, fault == Fault::Damaged ? "; stop the server, and restore the folder from a backup" : "");
}

void StorageHealth::clear(Fault fault) {
  if (faults_.at(static_cast<size_t>(fault)).exchange(false) && is_sound()) log::info("The data folder works again.");
}

void StorageHealth::watch(Database& database) {
  database.watch([this](const std::string& message, bool is_lasting) {
    note(is_lasting ? Fault::Damaged : Fault::CannotWrite, message);
  });
}

}  // namespace tandem
