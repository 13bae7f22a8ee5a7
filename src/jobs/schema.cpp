#include "jobs/schema.h"

#include <array>

#include "base/error.h"

namespace tandem {
namespace {

/// Entry N leads from version N to the next. A released entry never changes.
constexpr std::array kMigrations = {R"(
CREATE TABLE jobs (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  client TEXT NOT NULL,
  idempotency_key TEXT UNIQUE,
  digest TEXT NOT NULL,            -- Of what was submitted, to tell a repeat from a reuse of its key.
  status TEXT NOT NULL,
  turn INTEGER NOT NULL,           -- Of one client's jobs, the lowest goes next.
  created REAL NOT NULL,
  finished REAL,
  bytes INTEGER NOT NULL DEFAULT 0,
  format TEXT NOT NULL,
  quality INTEGER NOT NULL,
  error TEXT,
  request TEXT NOT NULL
);
CREATE INDEX jobs_by_status ON jobs (status, number);
CREATE INDEX jobs_by_end ON jobs (finished, bytes);

-- The images that are still to be made.
CREATE TABLE pending (
  job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
  position INTEGER NOT NULL,
  claimed INTEGER NOT NULL DEFAULT 0,
  attempts INTEGER NOT NULL DEFAULT 0,
  crashes INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (job, position)
) WITHOUT ROWID;

CREATE TABLE images (
  job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
  position INTEGER NOT NULL,
  details TEXT NOT NULL,
  PRIMARY KEY (job, position)
);
)"};

}  // namespace

Database open_queue_database(const std::filesystem::path& file) {
  Database database(file);
  const int64_t found = database.integer("PRAGMA user_version");
  if (found < 0 || found > std::ssize(kMigrations)) {
    throw InputError(
        "{} has version {} of the schema, and this Tandem reads up to {}; upgrade Tandem, or choose another --data-dir",
        file.string(), found, kMigrations.size());
  }
  // FULL, because a job that was acknowledged must outlast a power cut too.
  database.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON");
  for (int64_t version = found; version < std::ssize(kMigrations); ++version) {
    database.transaction(
        [&] { database.script(formatted("{}PRAGMA user_version = {}", kMigrations.at(version), version + 1)); });
  }
  return database;
}

}  // namespace tandem
