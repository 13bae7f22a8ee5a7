#include "jobs/queue/history.h"

#include "base/system.h"
#include "base/text.h"
#include "jobs/queue/job_rows.h"

namespace tandem {
namespace {

constexpr size_t kMaxIdleConnections = 4;
/// A page ends once its jobs have this much JSON, which is about a thousand ordinary images.
constexpr int64_t kPageBytes = kMiB;
constexpr double kMaxSearchSeconds = 2;
/// A long read would keep the write-ahead log from being emptied.
constexpr double kMaxReadSeconds = 0.04;

std::string status_filter(const std::vector<Status>& statuses) {
  std::vector<std::string> names;
  names.reserve(statuses.size());
  for (const Status status : statuses) names.push_back(formatted("'{}'", name_of(status)));
  return names.empty() ? "" : formatted("AND status IN ({})", join(names));
}

int64_t first_number(const PageQuery& query) { return query.before.value_or(std::numeric_limits<int64_t>::max()); }

bool is_full(const Page& page, const PageQuery& query) {
  return std::ssize(page.jobs) == query.limit || page.text_bytes >= kPageBytes;
}

void add_job(Database& database, const std::string& id, Page& page) {
  page.jobs.push_back({id});
  page.text_bytes += read_summary(database, id).text_bytes;
}

std::filesystem::path existing(std::filesystem::path file, const std::string& id, int64_t index) {
  if (std::error_code absent; std::filesystem::exists(file, absent)) return file;
  throw ApiError(ErrorCode::NotFound, "job {} has no image {}: its file has gone from the server's disk", id, index);
}

}  // namespace

std::shared_ptr<Database> History::snapshot() {
  std::unique_ptr<Database> database;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    database = std::make_unique<Database>(std::move(idle_.back()));
    idle_.pop_back();
  }
  if (!database) {
    database = std::make_unique<Database>(folder_.database(), Database::Mode::ReadOnly);
    health_.watch(*database);
  }
  database->script("BEGIN");
  return {database.release(), [this](Database* used) {
            const std::unique_ptr<Database> owned(used);
            owned->roll_back();
            const std::scoped_lock lock(mutex_);
            if (idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(*owned));
          }};
}

JobSummary History::summary(const std::string& owner, const std::string& id) {
  return read_own_summary(*snapshot(), owner, id);
}

Job History::get(const std::string& owner, const std::string& id) {
  const std::shared_ptr<Database> database = snapshot();
  read_own_summary(*database, owner, id);
  return read_job(*database, id);
}

std::optional<ApiError> History::error(const std::string& owner, const std::string& id) {
  const std::shared_ptr<Database> database = snapshot();
  read_own_summary(*database, owner, id);
  return read_job_without_images(*database, id).error;
}

StoredImage History::image(const std::string& owner, const std::string& id, int64_t index) {
  const std::shared_ptr<Database> database = snapshot();
  read_own_summary(*database, owner, id);
  Cursor row = database->query(
      "SELECT format, iif(json_valid(details), details -> 'seed', '') FROM jobs JOIN images ON job = id "
      "WHERE id = ? AND position = ? AND NOT private",
      id, index);
  if (!row.next()) throw ApiError(ErrorCode::NotFound, "job {} has no image {}", id, index);
  const ImageFormat format = parse_image_format(row.text(0));
  std::string seed = row.text(1);
  std::erase_if(seed, [](char c) { return c < '0' || c > '9'; });
  return {existing(folder_.image(id, static_cast<int>(index), name_of(format)), id, index), format, seed};
}

std::filesystem::path History::file_of(const Job& job, int index) const {
  return existing(folder_.image(job.id, index, name_of(job.encoding.format)), job.id, index);
}

Page History::page(const std::string& owner, const PageQuery& query) {
  const std::shared_ptr<Database> database = snapshot();
  Cursor row = database->query(
      formatted("SELECT id, number FROM jobs WHERE owner = ? AND number < ? {} ORDER BY number DESC LIMIT ?",
                status_filter(query.statuses)),
      owner, first_number(query), query.limit + 1);
  Page page;
  for (; row.next(); page.next = row.integer(1)) {
    if (is_full(page, query)) return page;
    add_job(*database, row.text(0), page);
  }
  page.next.reset();
  return page;
}

Page History::find(const std::string& owner, const Search& search, const PageQuery& query) {
  // CROSS JOIN keeps the jobs as the outer loop, so that nothing is sorted and a full page ends the scan.
  const std::string sql = formatted(
      "SELECT id, number, position, search_text FROM jobs INDEXED BY jobs_by_owner CROSS JOIN images ON job = id "
      "WHERE owner = ? AND number < ? AND NOT private {} ORDER BY number DESC, position",
      status_filter(query.statuses));
  Page page;
  int64_t scanned = first_number(query);
  for (const Stopwatch whole; whole.seconds() < kMaxSearchSeconds;) {
    const std::shared_ptr<Database> database = snapshot();
    Cursor row = database->query(sql, owner, scanned);
    bool has_row = row.next();
    for (const Stopwatch part; has_row; has_row = row.next()) {
      if (row.integer(1) != scanned && part.seconds() > kMaxReadSeconds) break;
      scanned = row.integer(1);
      if (!search.matches(row.text(3))) continue;
      if (page.next != scanned) {
        if (is_full(page, query)) return page;
        add_job(*database, row.text(0), page);
        page.next = scanned;
      }
      page.jobs.back().matches.push_back(static_cast<int>(row.integer(2)));
    }
    if (has_row) continue;
    page.next.reset();
    return page;
  }
  page.next = scanned;
  return page;
}

}  // namespace tandem
