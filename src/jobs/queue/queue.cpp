// The queue as clients use it. The engine's side is in queue_leases.cpp.
#include "jobs/queue/queue.h"

#include "base/log.h"
#include "base/text.h"
#include "jobs/queue/schema.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

/// A page of jobs ends early once it has this many images.
constexpr size_t kMaxImagesPerPage = 1024;
/// Jobs expire in batches of this size, so that clients never wait long for the mutex.
constexpr size_t kMaxExpiredAtOnce = 200;
/// A tenth of the queue is kept for clients that have nothing in it, so that one client cannot shut the others out.
constexpr int kNewClientReserveDivisor = 10;

void add_new(std::vector<std::string>& known, const std::vector<std::string>& more) {
  for (const std::string& each : more) {
    if (std::ranges::find(known, each) == known.end()) known.push_back(each);
  }
}

std::string status_filter(const std::vector<Status>& statuses) {
  std::vector<std::string> names;
  names.reserve(statuses.size());
  for (const Status status : statuses) names.push_back(formatted("'{}'", name_of(status)));
  return names.empty() ? "" : formatted("AND status IN ({})", join(names));
}

bool has_image(const Job& job, int index) {
  return std::ranges::any_of(job.images, [&](const Json& image) { return image.at("index") == index; });
}

}  // namespace

Queue::Queue(QueueOptions options, EventLog& event_log, std::function<void(const Job&)> on_end, Redact redact)
    : options_(std::move(options)),
      event_log_(event_log),
      on_end_(std::move(on_end)),
      redact_(std::move(redact)),
      folder_(options_.folder),
      database_(open_queue_database(folder_)),
      turn_(database_.integer("SELECT max(turn) FROM jobs WHERE finished IS NULL")) {
  write([&] {
    database_.run("UPDATE pending SET claimed = 0 WHERE claimed");
    database_.run("UPDATE jobs SET status = 'queued' WHERE status = 'running'");
  });
  std::vector<std::string> unclaimed;
  for (Cursor row = database_.query("SELECT id FROM jobs WHERE private"); row.next();) unclaimed.push_back(row.text(0));
  erase(unclaimed);
  folder_.remove_uploads_unless([&](const std::string& id) { return active(id); });
}

Job Queue::submit(Submission submission) {
  Request& request = submission.request;
  request.seed = expand(request).front().seed;
  const std::string id = DataFolder::new_id();
  try {
    size_t index = 0;
    for (const auto& [field, file] : attachments_of(request))
      folder_.store(folder_.upload(id, index++), *file->content);

    const std::scoped_lock lock(mutex_);
    if (std::optional<Job> twin = repeated(submission)) {
      folder_.remove_uploads(id);
      return std::move(*twin);
    }
    insert(id, submission);
    return publish(id);
  } catch (...) {
    folder_.remove_uploads(id);
    throw;
  }
}

std::optional<Job> Queue::earlier(const Submission& submission) {
  const std::scoped_lock lock(mutex_);
  return repeated(submission);
}

std::optional<Job> Queue::repeated(const Submission& submission) {
  const std::string& key = submission.idempotency_key;
  Cursor row = database_.query("SELECT id, digest FROM jobs WHERE idempotency_key = ?", key);
  if (!row.next()) return std::nullopt;
  if (row.text(1) == submission.digest) return read(row.text(0));
  throw ApiError(ErrorCode::KeyReused, "the Idempotency-Key {} was used for another request; use a new one",
                 quote(key));
}

void Queue::check_room(const std::string& client, int count) {
  const int most = options_.max_images;
  if (count > most) throw InputError("count {}: the queue's limit is {} images", count, most);
  const bool has_some = database_.integer("SELECT 1 FROM jobs WHERE finished IS NULL AND client = ?", client) != 0;
  const int limit = has_some ? most - most / kNewClientReserveDivisor : most;
  const int64_t pending = database_.integer("SELECT count(*) FROM pending");
  if (pending + count <= limit) return;
  throw ApiError(ErrorCode::QueueFull,
                 "the queue holds {} images, and {} more would pass your limit of {}; try again later", pending, count,
                 limit);
}

void Queue::insert(const std::string& id, const Submission& submission) {
  const int count = submission.request.count;
  check_room(submission.client, count);
  folder_.keep_reserve();
  write([&] {
    database_.run(
        "INSERT INTO jobs (id, client, idempotency_key, digest, status, turn, created, format, quality, request, "
        "warnings, private) "
        "VALUES (?, ?, nullif(?, ''), ?, 'queued', ?, ?, ?, ?, ?, ?, ?)",
        id, submission.client, submission.idempotency_key, submission.digest, ++turn_, seconds_since_1970(),
        name_of(submission.encoding.format), submission.encoding.quality, to_text(to_json(submission.request)),
        to_text(submission.warnings), submission.is_private ? 1 : 0);
    for (int i = 0; i < count; ++i) database_.run("INSERT INTO pending (job, position) VALUES (?, ?)", id, i);
  });
}

Job Queue::read(const std::string& id) {
  Cursor row = database_.query(
      "SELECT status, created, finished, request, format, quality, error, warnings, private FROM jobs WHERE id = ?",
      id);
  if (!row.next())
    throw ApiError(ErrorCode::NotFound, "there is no job {}; it may have expired, or been deleted", quote(id));
  Job job{.id = id,
          .status = parse_status(row.text(0)),
          .created = row.real(1),
          .finished = row.is_null(2) ? std::nullopt : std::optional(row.real(2)),
          .request = Json::parse(row.text(3)),
          .encoding = {parse_image_format(row.text(4)), static_cast<int>(row.integer(5))},
          .warnings = Json::parse(row.text(7)),
          .is_private = row.integer(8) != 0};
  if (!row.is_null(6)) job.error = api_error_from(Json::parse(row.text(6)));
  for (Cursor image = database_.query("SELECT details FROM images WHERE job = ? ORDER BY position", id);
       image.next();) {
    job.images.push_back(Json::parse(image.text(0)));
    add_new(job.warnings, job.images.back().value("warnings", std::vector<std::string>()));
  }
  return job;
}

bool Queue::active(const std::string& id) {
  return database_.integer("SELECT finished IS NULL FROM jobs WHERE id = ?", id) != 0;
}

bool Queue::is_active(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return active(id);
}

Job Queue::get(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return read(id);
}

Job Queue::wait(const std::string& id, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, timeout, [&] { return !active(id); });
  return read(id);
}

Page Queue::page(int limit, std::optional<int64_t> before, const std::vector<Status>& statuses) {
  const std::scoped_lock lock(mutex_);
  Cursor row = database_.query(formatted("SELECT id, number FROM jobs WHERE number < ? {} ORDER BY number DESC LIMIT ?",
                                         status_filter(statuses)),
                               before.value_or(std::numeric_limits<int64_t>::max()), limit + 1);
  Page page;
  for (size_t images = 0; row.next(); page.next = row.integer(1)) {
    if (std::ssize(page.jobs) == limit || images >= kMaxImagesPerPage) return page;
    images += page.jobs.emplace_back(read(row.text(0))).images.size();
  }
  page.next.reset();
  return page;
}

Page Queue::find(const Search& search, int limit, std::optional<int64_t> before, const std::vector<Status>& statuses) {
  const std::scoped_lock lock(mutex_);
  // CROSS JOIN keeps the jobs as the outer loop, so that nothing is sorted and a full page ends the scan.
  Cursor row =
      database_.query(formatted("SELECT id, number, position, search_text FROM jobs CROSS JOIN images ON job = id "
                                "WHERE number < ? AND NOT private {} ORDER BY number DESC, position",
                                status_filter(statuses)),
                      before.value_or(std::numeric_limits<int64_t>::max()));
  Page page;
  std::vector<Json> candidates;
  for (size_t images = 0; row.next();) {
    if (!search.matches(row.text(3))) continue;
    if (page.next != row.integer(1)) {
      if (std::ssize(page.jobs) == limit || images >= kMaxImagesPerPage) return page;
      candidates = std::exchange(page.jobs.emplace_back(read(row.text(0))).images, {});
      page.next = row.integer(1);
    }
    const auto is_this = [&](const Json& image) { return image.at("index") == row.integer(2); };
    page.jobs.back().images.push_back(*std::ranges::find_if(candidates, is_this));
    ++images;
  }
  page.next.reset();
  return page;
}

std::filesystem::path Queue::image_file(const Job& job, int index) const {
  std::filesystem::path file = folder_.image(job.id, index, name_of(job.encoding.format));
  if (std::error_code absent; has_image(job, index) && std::filesystem::exists(file, absent)) return file;
  throw ApiError(ErrorCode::NotFound, "job {} has no image {}", job.id, index);
}

std::string Queue::read_image(const Job& job, int index) const {
  return read_text(image_file(job, index), kMaxResultFileBytes);
}

void Queue::add_warnings(const std::string& id, const std::vector<std::string>& warnings) {
  const std::scoped_lock lock(mutex_);
  if (warnings.empty() || !active(id)) return;
  std::vector<std::string> all = read(id).warnings;
  for (const std::string& warning : warnings) add_new(all, {redact_(warning)});
  write([&] { database_.run("UPDATE jobs SET warnings = ? WHERE id = ?", to_text(all), id); });
}

Job Queue::cancel(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  end(id, Status::Cancelled, std::nullopt);
  return read(id);
}

void Queue::remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  end(id, Status::Cancelled, std::nullopt);
  erase({read(id).id});
}

void Queue::remove_image(const std::string& id, int index) {
  const std::scoped_lock lock(mutex_);
  const Job job = read(id);
  if (!has_image(job, index)) throw ApiError(ErrorCode::NotFound, "job {} has no image {}", id, index);
  if (!job.has_ended()) throw InputError("job {} has not ended; wait for it, or cancel it, to delete an image", id);
  if (job.images.size() == 1) return erase({id});
  const int64_t bytes = folder_.remove_image(id, index, name_of(job.encoding.format));
  write([&] {
    database_.run("DELETE FROM images WHERE job = ? AND position = ?", id, index);
    database_.run("UPDATE jobs SET bytes = max(0, bytes - ?) WHERE id = ?", bytes, id);
  });
  event_log_.publish("job", to_text(to_json(read(id))));
  empty_log();
}

// Files go first: that makes room on a full disk, and a job that loses only its files can be removed again.
void Queue::erase(const std::vector<std::string>& ids) {
  if (ids.empty()) return;
  for (const std::string& id : ids) folder_.remove_images(id);
  write([&] {
    for (const std::string& id : ids) database_.run("DELETE FROM jobs WHERE id = ?", id);
  });
  for (const std::string& id : ids) event_log_.publish("deleted", to_text({{"id", id}}));
  empty_log();
}

void Queue::empty_log() {
  try {
    database_.script("PRAGMA wal_checkpoint(TRUNCATE)");
  } catch (const ApiError& fault) {
    log::warn("a deleted job stays in the database's log until the next is deleted: {}", fault.what());
  }
}

void Queue::expire() {
  const std::scoped_lock lock(mutex_);
  const double oldest_kept = options_.retention_seconds > 0 ? seconds_since_1970() - options_.retention_seconds : 0;
  int64_t excess = options_.max_storage_bytes > 0
                       ? database_.integer("SELECT sum(bytes) FROM jobs") - options_.max_storage_bytes
                       : 0;
  std::vector<std::string> ids;
  for (Cursor row = database_.query("SELECT id, finished, bytes, finished = (SELECT max(finished) FROM jobs) "
                                    "FROM jobs WHERE finished IS NOT NULL ORDER BY finished");
       ids.size() < kMaxExpiredAtOnce && row.next();) {
    if (row.real(1) >= oldest_kept && (excess <= 0 || row.integer(3) != 0)) break;
    if (held_.contains(row.text(0))) continue;
    ids.push_back(row.text(0));
    excess -= row.integer(2);
  }
  erase(ids);
  for (const std::string& id : ids) log::info("Job {} expired under --retention or --max-storage, and is deleted.", id);
}

std::shared_ptr<void> Queue::hold(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  return {nullptr, [this, entry = held_.insert(id)](void*) {
            const std::scoped_lock again(mutex_);
            held_.erase(entry);
          }};
}

void Queue::write(const std::function<void()>& changes) {
  try {
    database_.transaction(changes);
  } catch (const ApiError&) {
    folder_.spend_reserve();
    database_.transaction(changes);
  }
  ++revision_;
}

void Queue::mark_ended(const std::string& id, Status status, const std::optional<ApiError>& fault) {
  database_.run("DELETE FROM pending WHERE job = ?", id);
  database_.run("UPDATE jobs SET status = ?, finished = ?, error = nullif(?, '') WHERE id = ?", name_of(status),
                seconds_since_1970(), fault ? to_text(to_json(redacted(*fault, redact_))) : "", id);
}

void Queue::end(const std::string& id, Status status, const std::optional<ApiError>& fault) {
  if (!active(id)) return;
  write([&] { mark_ended(id, status, fault); });
  publish(id);
}

Job Queue::publish(const std::string& id) {
  Job job = read(id);
  if (job.has_ended()) {
    folder_.remove_uploads(id);
    log::info("Job {} {}: {} of {} images, {:.2f} s after it came{}", id, name_of(job.status), job.images.size(),
              job.count(), *job.finished - job.created, job.error ? formatted(": {}", job.error->what()) : "");
    on_end_(job);
    ended_.notify_all();
  }
  event_log_.publish("job", to_text(to_json(job)));
  return job;
}

}  // namespace tandem
