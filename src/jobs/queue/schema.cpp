#include "jobs/queue/schema.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "jobs/job.h"
#include "jobs/queue/search.h"
#include "request/unsupported_syntax.h"
#include "request/values.h"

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
)",
                                    R"(
ALTER TABLE jobs ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]';
ALTER TABLE jobs ADD COLUMN private INTEGER NOT NULL DEFAULT 0;
ALTER TABLE images ADD COLUMN search_text TEXT NOT NULL DEFAULT '';
)",
                                    R"(
-- The table is made anew, since SQLite cannot drop the constraint that gave all callers one set of idempotency keys.
CREATE TABLE new_jobs (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  owner TEXT NOT NULL DEFAULT 'default',  -- The name of the API key.
  client TEXT NOT NULL,
  client_id TEXT,                         -- X-Client-Id, or ''. It is NULL in jobs from before it was kept.
  idempotency_key TEXT,
  digest TEXT NOT NULL,                   -- Of what was submitted, to tell a repeat from a reuse of its key.
  status TEXT NOT NULL,
  turn INTEGER NOT NULL,                  -- Of one client's jobs, the lowest goes next.
  created REAL NOT NULL,
  finished REAL,
  private INTEGER NOT NULL DEFAULT 0,
  count INTEGER NOT NULL DEFAULT 1,
  bytes INTEGER NOT NULL DEFAULT 0,       -- These three are sums over its images.
  detail_bytes INTEGER NOT NULL DEFAULT 0,
  image_seconds REAL NOT NULL DEFAULT 0,
  format TEXT NOT NULL,
  quality INTEGER NOT NULL,
  error TEXT,
  warnings TEXT NOT NULL DEFAULT '[]',
  request TEXT NOT NULL
);
INSERT INTO new_jobs (number, id, client, idempotency_key, digest, status, turn, created, finished, private, count,
                      bytes, detail_bytes, image_seconds, format, quality, error, warnings, request)
  SELECT number, id, client, idempotency_key, digest, status, turn, created, finished, private,
         coalesce(iif(json_valid(request), request ->> 'count', NULL), 1), bytes,
         (SELECT total(octet_length(details)) FROM images WHERE job = id),
         (SELECT total(iif(json_valid(details), details ->> 'seconds', 0)) FROM images WHERE job = id),
         format, quality, error, warnings, request
  FROM jobs;
DELETE FROM sqlite_sequence WHERE name = 'new_jobs';
UPDATE sqlite_sequence SET name = 'new_jobs' WHERE name = 'jobs';
DROP TABLE jobs;
ALTER TABLE new_jobs RENAME TO jobs;
CREATE INDEX jobs_by_owner ON jobs (owner, number);
CREATE INDEX jobs_by_status ON jobs (owner, status, number);
CREATE INDEX jobs_by_size ON jobs (owner, finished, bytes);
CREATE INDEX jobs_by_end ON jobs (finished);
CREATE INDEX jobs_by_idempotency_key ON jobs (owner, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- Files whose rows are deleted, until they are gone too. An empty name is all of the job's images.
CREATE TABLE trash (
  job TEXT NOT NULL,
  name TEXT NOT NULL
);
)"};

/// How version 1's program read a mask.
MaskMode mask_mode_of_version_1(const std::filesystem::path& file) {
  constexpr int kWhite = 240;
  constexpr int kHalf = 128;
  const DecodedImage mask = decode_image(read_text(file, kMaxImageFileBytes), "mask");
  if (mask.alpha.empty()) return MaskMode::White;
  const auto [least, most] = std::ranges::minmax(mask.alpha);
  if (least < most && std::ranges::min(mask.image.rgb) >= kWhite) return MaskMode::Opaque;
  return least < most && least < kHalf ? MaskMode::Transparent : MaskMode::White;
}

/// Rewrites a waiting job of schema version 1 so that it keeps its meaning, where its fields would now be refused or
/// read differently.
void upgrade_request(Json& request, const std::filesystem::path& mask_file) {
  for (const std::string key : {"prompt", "negative"}) {
    if (!request.contains(key) || request.value("literal", false)) continue;
    std::string prompt = escape_later_syntax(request.at(key), key == "negative");
    constexpr std::string_view kPrefix = "embedding:";
    for (size_t at = 0; (at = prompt.find(kPrefix)) != std::string::npos;) prompt.erase(at, kPrefix.size());
    request[key] = prompt;
  }
  if (!request.contains("mask")) return;
  request["no-overlay"] = true;
  request["mask-mode"] = name_of(mask_mode_of_version_1(mask_file));
}

void upgrade_waiting_jobs(Database& database, const DataFolder& folder) {
  std::vector<std::pair<std::string, std::string>> jobs;
  for (Cursor row = database.query("SELECT id, request FROM jobs WHERE finished IS NULL"); row.next();) {
    jobs.emplace_back(row.text(0), row.text(1));
  }
  for (const auto& [id, text] : jobs) {
    Json request;
    try {
      request = Json::parse(text);
      upgrade_request(request, folder.upload(id, 1));  // The mask comes after the image.
    } catch (const std::exception&) {
      continue;  // The row is damaged or the upload is lost, which the job will report when it runs.
    }
    database.run("UPDATE jobs SET request = ? WHERE id = ?", to_text(request), id);
  }
}

void fill_search_texts(Database& database) {
  for (Cursor row = database.query("SELECT rowid, details FROM images"); row.next();) {
    const Json details = Json::parse(row.text(1), nullptr, /*allow_exceptions=*/false);
    if (!details.contains("request")) continue;
    database.run("UPDATE images SET search_text = ? WHERE rowid = ?", search_text(details.at("request")),
                 row.integer(0));
  }
}

/// In one transaction, so that after a crash the release that wrote the folder can still open it.
void migrate(Database& database, const DataFolder& folder, int64_t found) {
  if (found > 0) log::info("Upgrading {} from version {} of the schema.", folder.database().string(), found);
  // Version 1 left the prompts of deleted jobs in free pages.
  if (found == 1) database.script("VACUUM");
  // With them on, dropping a table to make it anew would delete the rows that refer to it.
  database.script("PRAGMA foreign_keys = OFF");
  database.transaction([&] {
    for (int64_t version = found; version < std::ssize(kMigrations); ++version) {
      database.script(formatted("{}PRAGMA user_version = {}", kMigrations.at(version), version + 1));
      if (version != 1) continue;
      fill_search_texts(database);
      upgrade_waiting_jobs(database, folder);
    }
  });
}

/// Returns the version of its schema.
int64_t check_intact(Database& database, const DataFolder& folder) {
  std::string verdict;
  int64_t version = 0;
  try {
    version = database.integer("PRAGMA user_version");
    Cursor row = database.query("PRAGMA quick_check(1)");
    verdict = row.next() ? row.text(0) : "";
  } catch (const ApiError& fault) {
    verdict = fault.what();
  }
  if (verdict != "ok") folder.refuse_database(formatted("is damaged or cannot be read ({})", verdict));
  if (version == 0 && folder.has_jobs()) folder.refuse_database("has none of the jobs whose files are there");
  return version;
}

}  // namespace

void check_version(int64_t version, const std::filesystem::path& file) {
  if (version >= 0 && version <= std::ssize(kMigrations)) return;
  throw InputError(
      "{} has version {} of the schema, and this Tandem reads up to {}; upgrade Tandem, or choose another --data-dir",
      file.string(), version, kMigrations.size());
}

Database open_queue_database(const DataFolder& folder) {
  const std::filesystem::path file = folder.database();
  std::error_code absent;
  const bool has_log = std::filesystem::exists(file.string() + "-wal", absent);
  Database database(file);
  database.set_checkpoint_on_close(!has_log);
  const int64_t found = check_intact(database, folder);
  check_version(found, file);
  database.set_checkpoint_on_close(true);
  folder.make_private();
  // FULL, because a job that was acknowledged must outlast a power cut too.
  database.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON");
  if (found < std::ssize(kMigrations)) migrate(database, folder, found);
  database.script("PRAGMA foreign_keys = ON");
  database.empty_log();
  return database;
}

}  // namespace tandem
