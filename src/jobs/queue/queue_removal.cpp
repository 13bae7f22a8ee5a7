// Deleting jobs and images, on request and as they expire. Rows go first, and name their files in the table `trash`
// within the same transaction. So a deletion happens whole or not at all, whenever the disk fills or the server dies.
#include <algorithm>

#include "base/log.h"
#include "jobs/queue/job_rows.h"
#include "jobs/queue/queue.h"

namespace tandem {
namespace {

/// Jobs expire in batches of this size, so that clients never wait long for the mutex.
constexpr size_t kMaxExpiredAtOnce = 200;

}  // namespace

void Queue::remove(const std::string& owner, const std::string& id) {
  const std::scoped_lock lock(mutex_);
  read_own_summary(database_, owner, id);
  end(id, Status::Cancelled, std::nullopt);
  erase({id});
}

void Queue::discard(const std::string& owner, const std::string& id) {
  try {
    unless_gone([&] { remove(owner, id); });
  } catch (const ApiError& error) {
    log::warn("cannot remove job {}: {}", id, error.what());
  }
}

void Queue::remove_image(const std::string& owner, const std::string& id, int64_t index) {
  const std::scoped_lock lock(mutex_);
  const JobSummary job = read_own_summary(database_, owner, id);
  const int64_t detail_bytes =
      database_.integer("SELECT 1 + octet_length(details) FROM images WHERE job = ? AND position = ?", id, index) - 1;
  if (detail_bytes < 0 || job.is_private) throw ApiError(ErrorCode::NotFound, "job {} has no image {}", id, index);
  if (!job.has_ended()) throw InputError("job {} has not ended; wait for it, or cancel it, to delete an image", id);
  if (job.images_made == 1) return erase({id});

  const ImageFormat format = read_job_without_images(database_, id).encoding.format;
  const std::filesystem::path file = folder_.image(id, static_cast<int>(index), name_of(format));
  std::error_code absent;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file, absent));
  write([&] {
    database_.run("DELETE FROM images WHERE job = ? AND position = ?", id, index);
    database_.run("UPDATE jobs SET bytes = max(0, bytes - ?), detail_bytes = detail_bytes - ? WHERE id = ?",
                  absent ? 0 : bytes, detail_bytes, id);
    database_.run("INSERT INTO trash VALUES (?, ?)", id, file.filename().string());
  });
  has_trash_ = log_has_deleted_rows_ = true;
  sweep();
  announce(read_summary(database_, id));
}

void Queue::erase(const std::vector<std::string>& ids) {
  if (ids.empty()) return;
  std::map<std::string, std::string> owners;
  for (const std::string& id : ids) owners[id] = read_summary(database_, id).owner;
  write([&] {
    for (const std::string& id : ids) {
      database_.run("DELETE FROM jobs WHERE id = ?", id);
      database_.run("INSERT INTO trash VALUES (?, '')", id);
    }
  });
  has_trash_ = log_has_deleted_rows_ = true;
  sweep();
  for (const auto& [id, owner] : owners) event_log_.publish(owner, "deleted", to_text({{"id", id}}));
}

// What cannot be done now is left for `expire`.
void Queue::sweep() {
  if (stale_uploads_.empty() && !has_trash_ && !log_has_deleted_rows_) return;
  const std::optional<Descriptor> lock = folder_.lock_for_removal();
  if (!lock) return;
  for (const std::string& id : std::exchange(stale_uploads_, {})) folder_.remove_uploads(id);
  try {
    if (has_trash_) empty_trash();
    if (log_has_deleted_rows_) log_has_deleted_rows_ = !database_.empty_log();
  } catch (const ApiError& fault) {
    log::debug("{}", fault.what());  // The health check has it.
  }
}

void Queue::empty_trash() {
  std::vector<int64_t> emptied;
  bool keeps_some = false;
  for (Cursor row = database_.query("SELECT job, name, rowid FROM trash"); row.next();) {
    if (is_held(row.text(0))) {
      keeps_some = true;
      continue;
    }
    folder_.remove_images(row.text(0), row.text(1));
    emptied.push_back(row.integer(2));
  }
  if (!emptied.empty()) {
    write([&] {
      for (const int64_t row : emptied) database_.run("DELETE FROM trash WHERE rowid = ?", row);
    });
    log_has_deleted_rows_ = true;
  }
  has_trash_ = keeps_some;
}

std::vector<std::string> Queue::past_retention() {
  std::vector<std::string> ids;
  if (options_.retention_seconds <= 0) return ids;
  for (Cursor row = database_.query("SELECT id FROM jobs WHERE finished < ? ORDER BY finished",
                                    seconds_since_1970() - options_.retention_seconds);
       ids.size() < kMaxExpiredAtOnce && row.next();) {
    if (!is_held(row.text(0))) ids.push_back(row.text(0));
  }
  return ids;
}

// The key that stores the most gives up its oldest job, but never its latest. One that keeps within an equal share
// loses nothing, so no key can push out another's pictures.
std::vector<std::string> Queue::past_storage_limit() {
  std::vector<std::string> ids;
  if (options_.max_storage_bytes <= 0) return ids;
  std::map<std::string, int64_t> stored;
  int64_t excess = -options_.max_storage_bytes;
  for (Cursor row = database_.query("SELECT owner, sum(bytes) FROM jobs GROUP BY owner"); row.next();)
    excess += stored[row.text(0)] = row.integer(1);
  const int64_t share = options_.max_storage_bytes / std::max<int64_t>(1, std::ssize(stored));

  std::map<std::string, Cursor> oldest_first;
  while (excess > 0 && !stored.empty() && ids.size() < kMaxExpiredAtOnce) {
    const auto largest = std::ranges::max_element(stored, {}, &decltype(stored)::value_type::second);
    auto& [owner, bytes] = *largest;
    if (bytes <= share) break;
    if (!oldest_first.contains(owner)) {
      oldest_first.emplace(owner, database_.query("SELECT id, bytes FROM jobs WHERE owner = ?1 AND finished < "
                                                  "(SELECT max(finished) FROM jobs WHERE owner = ?1) ORDER BY finished",
                                                  owner));
    }
    Cursor& row = oldest_first.at(owner);
    if (!row.next()) {
      stored.erase(largest);
    } else if (!is_held(row.text(0))) {
      ids.push_back(row.text(0));
      bytes -= row.integer(1);
      excess -= row.integer(1);
    }
  }
  return ids;
}

void Queue::expire() {
  const std::scoped_lock lock(mutex_);
  sweep();
  for (const auto find : {&Queue::past_retention, &Queue::past_storage_limit}) {
    const std::vector<std::string> ids = (this->*find)();
    erase(ids);
    for (const std::string& id : ids)
      log::info("Job {} expired under --retention or --max-storage, and is deleted.", id);
  }
}

std::shared_ptr<void> Queue::hold(const std::string& id) {
  const std::scoped_lock lock(held_mutex_);
  return {nullptr, [this, entry = held_.insert(id)](void*) {
            const std::scoped_lock again(held_mutex_);
            held_.erase(entry);
          }};
}

bool Queue::is_held(const std::string& id) {
  const std::scoped_lock lock(held_mutex_);
  return held_.contains(id);
}

}  // namespace tandem
