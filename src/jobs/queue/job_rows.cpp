#include "jobs/queue/job_rows.h"

#include <algorithm>
#include <set>

#include "base/config.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr std::string_view kSource = "a stored text";
/// What `to_json` adds to the stored texts.
constexpr int64_t kJsonBytesPerJob = 256;
constexpr int64_t kJsonBytesPerImage = 80;

Status status_from(const std::string& name, bool has_ended) {
  const auto* found = std::ranges::find(kStatuses, name);
  if (found != kStatuses.end()) return static_cast<Status>(found - kStatuses.begin());
  return has_ended ? Status::Failed : Status::Queued;
}

std::optional<double> real_or_null(const Cursor& row, int column) {
  return row.is_null(column) ? std::nullopt : std::optional(row.real(column));
}

/// Runs `read`. If that throws, the job's error names the part.
void read_part(Job& job, std::string_view part, const std::function<void()>& read) {
  try {
    read();
  } catch (const std::exception&) {
    job.error =
        ApiError(ErrorCode::StorageFailed, "the job is damaged in the server's database: its {} cannot be read", part);
    if (job.has_ended()) job.status = Status::Failed;
  }
}

}  // namespace

void refuse_absent_job(const std::string& id) {
  throw ApiError(ErrorCode::NotFound, "there is no job {}; it may have expired, or been deleted", quote(id));
}

JobSummary read_summary(Database& database, const std::string& id) {
  Cursor row = database.query(
      "SELECT owner, status, created, finished, count, (SELECT count(*) FROM images WHERE job = id), image_seconds, "
      "detail_bytes + octet_length(request) + octet_length(warnings), private, bytes FROM jobs WHERE id = ?",
      id);
  if (!row.next()) refuse_absent_job(id);
  return {.id = id,
          .owner = row.text(0),
          .status = status_from(row.text(1), !row.is_null(3)),
          .created = row.real(2),
          .finished = real_or_null(row, 3),
          .count = static_cast<int>(row.integer(4)),
          .images_made = static_cast<int>(row.integer(5)),
          .image_seconds = row.real(6),
          .text_bytes = row.integer(7) + kJsonBytesPerJob + kJsonBytesPerImage * row.integer(5),
          .file_bytes = row.integer(9),
          .is_private = row.integer(8) != 0};
}

JobSummary read_own_summary(Database& database, const std::string& owner, const std::string& id) {
  JobSummary job = read_summary(database, id);
  if (job.owner != owner) refuse_absent_job(id);
  return job;
}

Job read_job_without_images(Database& database, const std::string& id) {
  Cursor row = database.query(
      "SELECT status, created, finished, private, count, format, quality, error, warnings, request FROM jobs WHERE id "
      "= ?",
      id);
  if (!row.next()) refuse_absent_job(id);
  Job job{.id = id,
          .status = status_from(row.text(0), !row.is_null(2)),
          .created = row.real(1),
          .finished = real_or_null(row, 2),
          .request = {{"prompt", ""}, {"count", row.integer(4)}},
          .is_private = row.integer(3) != 0};
  read_part(job, "error", [&] {
    if (!row.is_null(7)) job.error = api_error_from(parse_json(row.text(7), kSource));
  });
  read_part(job, "status", [&] { parse_status(row.text(0)); });
  read_part(job, "format", [&] { job.encoding = {parse_image_format(row.text(5)), static_cast<int>(row.integer(6))}; });
  read_part(job, "warnings", [&] { job.warnings = parse_json(row.text(8), kSource); });
  read_part(job, "request", [&] {
    Json request = parse_json(row.text(9), kSource);
    const bool is_whole = request.at("prompt").is_string() && request.at("count") == row.integer(4) &&
                          request.at("seed").is_number_unsigned();
    if (!is_whole) throw Error("it is no request");
    job.request = std::move(request);
  });
  return job;
}

Job read_job(Database& database, const std::string& id) {
  Job job = read_job_without_images(database, id);
  std::set<std::string> known(job.warnings.begin(), job.warnings.end());
  Cursor image = database.query("SELECT position, details FROM images WHERE job = ? ORDER BY position", id);
  while (image.next()) {
    read_part(job, formatted("image {}", image.integer(0)), [&] {
      Json details = parse_json(image.text(1), kSource);
      if (details.at("index") != image.integer(0)) throw Error("it is another image's");
      for (const std::string& warning : details.value("warnings", std::vector<std::string>())) {
        if (known.insert(warning).second) job.warnings.push_back(warning);
      }
      job.images.push_back(std::move(details));
    });
  }
  return job;
}

}  // namespace tandem
