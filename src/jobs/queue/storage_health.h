// Whether the data folder can be used, for the health check. Each change is logged.
#pragma once

#include <array>
#include <atomic>
#include <string>

#include "jobs/queue/sqlite.h"

namespace tandem {

/// Thread-safe, and never waits.
class StorageHealth {
 public:
  enum class Fault {
    Damaged,  ///< It lasts until the server stops.
    CannotWrite,
    NoRoom,
  };

  void note(Fault fault, const std::string& message);
  void clear(Fault fault);
  bool has(Fault fault) const { return faults_.at(static_cast<size_t>(fault)); }
  bool is_sound() const { return !has(Fault::Damaged) && !has(Fault::CannotWrite) && !has(Fault::NoRoom); }

  /// Notes each of the database's failures from now on.
  void watch(Database& database);

 private:
  std::array<std::atomic<bool>, 3> faults_{};
};

}  // namespace tandem
