#include "jobs/queue/schema.h"

#include <algorithm>
#include <array>

#include "base/error.h"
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
    try {
      Json request = Json::parse(text);
      upgrade_request(request, folder.upload(id, 1));  // The mask comes after the image.
      database.run("UPDATE jobs SET request = ? WHERE id = ?", to_text(request), id);
    } catch (const InputError&) {
      continue;  // The upload is lost, which the job will report when it runs.
    }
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
  database.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON");
  database.script("PRAGMA secure_delete = ON");
  // Version 1 left the prompts of deleted jobs in free pages.
  if (found == 1) database.script("VACUUM");
  for (int64_t version = found; version < std::ssize(kMigrations); ++version) {
    database.transaction([&] {
      database.script(formatted("{}PRAGMA user_version = {}", kMigrations.at(version), version + 1));
      if (version != 1) return;
      upgrade_waiting_jobs(database, folder);
      fill_search_texts(database);
    });
  }
  database.script("PRAGMA wal_checkpoint(TRUNCATE)");
  return database;
}

}  // namespace tandem
