// The queue as clients use it. The engine's side is in queue_leases.cpp, and deleting is in queue_removal.cpp.
#include "jobs/queue/queue.h"

#include "base/log.h"
#include "base/text.h"
#include "jobs/queue/job_rows.h"
#include "jobs/queue/schema.h"
#include "request/fields.h"
#include "request/json.h"

namespace tandem {
namespace {

using Fault = StorageHealth::Fault;

/// A tenth of the queue is kept for those that have nothing in it, so that no one can shut the others out.
constexpr int kNewcomerReserveDivisor = 10;
/// Past this, writing a job out after each of its images would make its cost quadratic.
constexpr int64_t kMaxJobEventBytes = 64 * kKiB;

std::vector<std::string> first_column(Cursor rows) {
  std::vector<std::string> texts;
  while (rows.next()) texts.push_back(rows.text(0));
  return texts;
}

}  // namespace

Queue::Queue(QueueOptions options, EventLog& event_log, QueueHooks hooks, Redact redact)
    : options_(std::move(options)),
      event_log_(event_log),
      hooks_(std::move(hooks)),
      redact_(std::move(redact)),
      folder_(options_.folder),
      database_(open_queue_database(folder_)),
      turn_(database_.integer("SELECT max(turn) FROM jobs WHERE finished IS NULL")) {
  write([&] {
    database_.run("DELETE FROM pending WHERE job NOT IN (SELECT id FROM jobs WHERE finished IS NULL)");
    database_.run("UPDATE pending SET claimed = 0 WHERE claimed");
    database_.run("UPDATE jobs SET status = 'queued' WHERE finished IS NULL AND status = 'running'");
  });
  for (const std::string& id : first_column(
           database_.query("SELECT id FROM jobs WHERE finished IS NULL AND id NOT IN (SELECT job FROM pending)"))) {
    end(id, Status::Failed,
        ApiError(ErrorCode::StorageFailed, "the server's database has lost the job's waiting images"));
  }
  erase(first_column(database_.query("SELECT id FROM jobs WHERE private")));
  for (const std::string& id : folder_.jobs_with_uploads()) {
    if (!active(id)) stale_uploads_.push_back(id);
  }
  sweep();
  health_.watch(database_);
}

JobSummary Queue::submit(Submission submission) {
  Request& request = submission.request;
  check(request);
  request.seed = first_seed(request);
  const std::string id = DataFolder::new_id();
  std::unique_lock lock(mutex_, std::defer_lock);
  try {
    size_t index = 0;
    for (const auto& [field, file] : attachments_of(request))
      folder_.store(folder_.upload(id, index++), *file->content);

    lock.lock();
    if (std::optional<JobSummary> twin = repeated(submission)) {
      folder_.remove_uploads(id);
      return std::move(*twin);
    }
    insert(id, submission);
  } catch (...) {
    folder_.remove_uploads(id);
    throw;
  }
  return publish(id);
}

std::optional<JobSummary> Queue::earlier(const Submission& submission) {
  const std::scoped_lock lock(mutex_);
  return repeated(submission);
}

// A retry may come from another address. So the same request finds its job from anywhere, but another request is a
// mistake only if the same client sends it.
std::optional<JobSummary> Queue::repeated(const Submission& submission) {
  const std::string& key = submission.idempotency_key;
  if (key.empty()) return std::nullopt;
  Cursor row = database_.query(
      "SELECT id, digest = ?1 FROM jobs WHERE owner = ?2 AND idempotency_key = ?3 AND coalesce(client_id, ?4) = ?4 "
      "AND (digest = ?1 OR client = ?5 OR client_id <> '') ORDER BY digest = ?1 DESC",
      submission.digest, submission.owner, key, submission.client_id, submission.client);
  if (!row.next()) return std::nullopt;
  if (row.integer(1) != 0) return read_summary(database_, row.text(0));
  throw ApiError(ErrorCode::KeyReused, "the Idempotency-Key {} was used for another request; use a new one",
                 quote(key));
}

void Queue::check_room(const Submission& submission) {
  const int count = submission.request.count;
  const std::string& owner = submission.owner;
  if (const std::optional<int>& most = submission.max_images) {
    if (count > *most) throw InputError("count {}: this key's limit is {} images in the queue", count, *most);
    const int64_t own = database_.integer(
        "SELECT count(*) FROM jobs JOIN pending ON job = id WHERE owner = ? AND finished IS NULL", owner);
    if (own + count > *most) {
      throw ApiError(ErrorCode::QueueFull,
                     "this key has {} images in the queue, and {} more would pass its limit of {}; try again later",
                     own, count, *most);
    }
  }
  const int most = options_.max_images;
  if (count > most) throw InputError("count {}: the queue's limit is {} images", count, most);
  const bool has_some =
      database_.integer("SELECT 1 FROM jobs WHERE owner = ?1 AND finished IS NULL AND (?1 <> ?2 OR client = ?3)", owner,
                        kDefaultKey, submission.client) != 0;
  const int limit = has_some ? most - most / kNewcomerReserveDivisor : most;
  const int64_t pending = database_.integer("SELECT count(*) FROM pending");
  if (pending + count <= limit) return;
  throw ApiError(ErrorCode::QueueFull,
                 "the queue holds {} images, and {} more would pass your limit of {}; try again later", pending, count,
                 limit);
}

void Queue::insert(const std::string& id, const Submission& submission) {
  const int count = submission.request.count;
  check_room(submission);
  folder_.keep_reserve();
  write([&] {
    database_.run(
        "INSERT INTO jobs (id, owner, client, client_id, idempotency_key, digest, status, turn, created, private, "
        "count, "
        "format, quality, warnings, request) VALUES (?, ?, ?, ?, nullif(?, ''), ?, 'queued', ?, ?, ?, ?, ?, ?, ?, ?)",
        id, submission.owner, submission.client, submission.client_id, submission.idempotency_key, submission.digest,
        ++turn_, seconds_since_1970(), submission.is_private ? 1 : 0, count, name_of(submission.encoding.format),
        submission.encoding.quality, to_text(submission.warnings), to_text(to_json(submission.request)));
    for (int i = 0; i < count; ++i) database_.run("INSERT INTO pending (job, position) VALUES (?, ?)", id, i);
  });
}

bool Queue::active(const std::string& id) {
  return database_.integer("SELECT finished IS NULL FROM jobs WHERE id = ?", id) != 0;
}

JobSummary Queue::wait(const std::string& owner, const std::string& id, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  ended_.wait_for(lock, timeout, [&] { return !active(id); });
  return read_own_summary(database_, owner, id);
}

std::map<std::string, int> Queue::images_by_key() {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, int> images;
  for (Cursor row = database_.query("SELECT owner, count(*) FROM pending CROSS JOIN jobs ON job = id GROUP BY owner");
       row.next();) {
    images[row.text(0)] = static_cast<int>(row.integer(1));
  }
  return images;
}

void Queue::add_warnings(const std::string& id, const std::vector<std::string>& warnings) {
  const std::scoped_lock lock(mutex_);
  if (warnings.empty() || !active(id)) return;
  std::vector<std::string> all = read_job_without_images(database_, id).warnings;
  const size_t known = all.size();
  for (const std::string& warning : warnings) {
    if (std::string text = redact_(warning); std::ranges::count(all, text) == 0) all.push_back(std::move(text));
  }
  if (all.size() > known) write([&] { database_.run("UPDATE jobs SET warnings = ? WHERE id = ?", to_text(all), id); });
}

JobSummary Queue::cancel(const std::string& owner, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  read_own_summary(database_, owner, id);
  end(id, Status::Cancelled, std::nullopt);
  return read_summary(database_, id);
}

void Queue::cancel_all(const std::string& owner, double created_before) {
  std::unique_lock lock(mutex_);
  const auto ids = first_column(database_.query(
      "SELECT id FROM jobs WHERE owner = ? AND finished IS NULL AND created < ?", owner, created_before));
  lock.unlock();
  for (const std::string& id : ids) {
    const std::scoped_lock briefly(mutex_);
    end(id, Status::Cancelled, std::nullopt);
  }
}

void Queue::check_storage() {
  const std::scoped_lock lock(mutex_);
  if (database_.has_moved())
    health_.note(Fault::Damaged, folder_.database().string() + " has been deleted or replaced");
  try {
    folder_.keep_reserve();
    health_.clear(Fault::NoRoom);
  } catch (const ApiError& fault) {
    health_.note(Fault::NoRoom, fault.what());
  }
  if (!health_.has(Fault::CannotWrite)) return;
  try {
    // A write that changes nothing.
    write([&] { database_.script(formatted("PRAGMA user_version = {}", database_.integer("PRAGMA user_version"))); });
  } catch (const ApiError& fault) {
    log::debug("{}", fault.what());
  }
}

void Queue::write(const std::function<void()>& changes) {
  try {
    database_.transaction(changes);
  } catch (const ApiError&) {
    folder_.spend_reserve();
    database_.transaction(changes);
  }
  health_.clear(Fault::CannotWrite);
  ++revision_;
}

void Queue::mark_ended(const std::string& id, Status status, const std::optional<ApiError>& fault) {
  database_.run("DELETE FROM pending WHERE job = ?", id);
  database_.run("UPDATE jobs SET status = ?, finished = ?, error = nullif(?, '') WHERE id = ?", name_of(status),
                seconds_since_1970(), fault ? to_text(to_json(redacted(*fault, redact_))) : "", id);
}

void Queue::end(const std::string& id, Status status, const std::optional<ApiError>& fault) {
  if (!active(id)) return;
  double seconds = 0;
  for (const auto& [position, watch] : running_[id]) seconds += watch.seconds();
  write([&] {
    database_.run("UPDATE jobs SET image_seconds = image_seconds + ? WHERE id = ?", seconds, id);
    mark_ended(id, status, fault);
  });
  hooks_.on_abandoned(read_summary(database_, id).owner, seconds);
  publish(id);
}

JobSummary Queue::publish(const std::string& id) {
  JobSummary job = read_summary(database_, id);
  if (job.has_ended()) report_end(job);
  announce(job);
  return job;
}

void Queue::report_end(const JobSummary& job) {
  running_.erase(job.id);
  stale_uploads_.push_back(job.id);
  sweep();
  const std::optional<ApiError> error = read_job_without_images(database_, job.id).error;
  const std::string usage = job.owner == kDefaultKey
                                ? ""
                                : formatted(", with {:.2f} s on devices for the key {}", job.image_seconds, job.owner);
  log::info("Job {} {}: {} of {} images, {:.2f} s after it came{}{}", job.id, name_of(job.status), job.images_made,
            job.count, *job.finished - job.created, usage, error ? formatted(": {}", error->what()) : "");
  hooks_.on_end(job);
  ended_.notify_all();
}

void Queue::announce(const JobSummary& job) {
  if (job.text_bytes <= kMaxJobEventBytes)
    return event_log_.publish(job.owner, "job", to_text(to_json(read_job(database_, job.id))));
  event_log_.publish(job.owner, std::string(kLargeJobEvent), to_text({{"id", job.id}, {"has_ended", job.has_ended()}}));
}

}  // namespace tandem
