// The queue as the engine uses it: whose turn it is, and how often an image is tried.
#include "jobs/queue/job_rows.h"
#include "jobs/queue/queue.h"
#include "request/prompt.h"

namespace tandem {
namespace {

/// A job gets this many images in a row before its client's next job does.
constexpr int kImagesInATurn = 4;
/// The first crash may be another image's fault. Retries run alone, so the later ones are not.
constexpr int kMaxCrashes = 3;
/// For an image that takes the whole server or worker down with it, so that no crash is ever reported.
constexpr int kMaxAttempts = 8;

}  // namespace

const std::string& Queue::weights_of(const std::string& id) {
  const auto [entry, is_new] = weights_.try_emplace(id);
  try {
    if (!is_new) return entry->second;
    const Request request = request_from(read_job_without_images(database_, id).request,
                                         [](size_t /*attachment*/) { return std::string(); });
    entry->second = formatted("{}\n{}\n{}", request.model, request.refiner, request.vae);
    for (const LoraUse& lora : all_loras(request)) entry->second += formatted("\n{}:{}", lora.name, lora.scale);
  } catch (const std::exception&) {
    entry->second = id;  // The job fails when its turn comes.
  }
  return entry->second;
}

std::optional<Queue::WaitingJob> Queue::next_job(const HoldBack& hold_back) {
  Cursor row = database_.query(
      "SELECT id, owner, client, turn FROM jobs WHERE id IN (SELECT job FROM pending WHERE NOT claimed) ORDER BY turn");
  // Each job under the times at which its key and its client were last served.
  std::multimap<std::pair<int64_t, int64_t>, WaitingJob> in_order;
  decltype(served_) still_served;
  std::map<std::string, std::string> still_waiting;
  while (row.next()) {
    WaitingJob job{row.text(0), row.text(1), row.text(2)};
    // One that has just come counts from then, so a stream of newcomers cannot starve the rest.
    const auto last_served = [&](const decltype(served_)::key_type& who) {
      return still_served.try_emplace(who, served_.contains(who) ? served_.at(who) : row.integer(3)).first->second;
    };
    const std::pair rank(last_served({job.owner, std::nullopt}), last_served({job.owner, job.client}));
    still_waiting.insert(weights_.extract(job.id));
    in_order.emplace(rank, std::move(job));
  }
  served_ = std::move(still_served);
  weights_ = std::move(still_waiting);
  std::vector<WaitingJob> jobs;
  jobs.reserve(in_order.size());
  for (auto& [rank, job] : in_order) jobs.push_back(std::move(job));

  const auto may_run = [&](const WaitingJob& job) { return !hold_back || !hold_back(job.id, job.party()); };
  const auto due = std::ranges::find_if(jobs, may_run);
  if (due == jobs.end()) return std::nullopt;
  if (overtakes_ == kMaxOvertakes || weights_of(due->id) == last_weights_) return *due;
  const auto loaded = std::find_if(
      due + 1, jobs.end(), [&](const WaitingJob& job) { return weights_of(job.id) == last_weights_ && may_run(job); });
  return loaded == jobs.end() ? *due : WaitingJob{loaded->id, loaded->owner, loaded->client, /*overtakes=*/true};
}

std::optional<LeasedImage> Queue::claim(bool idle, const HoldBack& hold_back) {
  const std::scoped_lock lock(mutex_);
  while (const auto next = next_job(hold_back)) {
    const auto& [id, owner, client, overtakes] = *next;
    const auto position =
        static_cast<int>(database_.integer("SELECT min(position) FROM pending WHERE job = ? AND NOT claimed", id));
    const int64_t attempts =
        database_.integer("SELECT attempts FROM pending WHERE job = ? AND position = ?", id, position);
    if (attempts >= kMaxAttempts) {
      end(id, Status::Failed,
          ApiError(ErrorCode::EngineCrashed, "the server or a worker stopped {} times while making image {}", attempts,
                   position));
      continue;
    }
    if (attempts > 0 && !idle) break;

    std::optional<LeasedImage> claim;
    try {
      claim = make_leased_image(
          {.job = id, .position = position, .run_alone = attempts > 0, .client = next->party(), .owner = owner});
    } catch (const std::exception& error) {
      end(id, Status::Failed, ApiError(ErrorCode::StorageFailed, "{}", error.what()));
      continue;
    }
    served_[{owner, std::nullopt}] = served_[{owner, client}] = ++turn_;
    last_weights_ = weights_of(id);
    overtakes_ = overtakes ? overtakes_ + 1 : 0;
    write([&] {
      database_.run("UPDATE pending SET claimed = 1, attempts = attempts + 1 WHERE job = ? AND position = ?", id,
                    position);
      if ((position + 1) % kImagesInATurn == 0) database_.run("UPDATE jobs SET turn = ? WHERE id = ?", turn_, id);
    });
    return claim;
  }
  return std::nullopt;
}

LeasedImage Queue::make_leased_image(const Lease& lease) {
  const Job job = read_job_without_images(database_, lease.job);
  if (job.error) throw ApiError(*job.error);
  Request request = request_from(
      job.request, [&](size_t index) { return read_text(folder_.upload(job.id, index), kMaxImageFileBytes); });
  LeasedImage claim{lease, image_at(std::move(request), lease.position), job.encoding};
  claim.lease.is_private = job.is_private;
  return claim;
}

void Queue::begin(const Lease& lease) {
  const std::scoped_lock lock(mutex_);
  if (is_pending(lease)) running_[lease.job].try_emplace(lease.position);
  if (database_.integer("SELECT status = 'queued' FROM jobs WHERE id = ?", lease.job) == 0) return;
  write([&] { database_.run("UPDATE jobs SET status = 'running' WHERE id = ?", lease.job); });
  publish(lease.job);
}

// The file comes before the row. A crash between them makes the same image again, under the same name.
void Queue::complete(const Lease& lease, std::string_view content, Json details) {
  const std::scoped_lock lock(mutex_);
  if (!is_pending(lease)) return;
  const std::string& id = lease.job;
  details["index"] = lease.position;
  const Job job = read_job_without_images(database_, id);
  if (job.error) return end(id, Status::Failed, job.error);
  try {
    folder_.store(folder_.image(id, lease.position, name_of(job.encoding.format)), content);
  } catch (const ApiError& fault) {
    return end(id, Status::Failed, fault);
  }
  running_[id].erase(lease.position);
  const std::string text = to_text(details);
  const double seconds = details.value("seconds", 0.0);
  write([&] {
    database_.run("INSERT OR REPLACE INTO images VALUES (?, ?, ?, ?)", id, lease.position, text,
                  search_text(details.value("request", Json::object())));
    database_.run(
        "UPDATE jobs SET bytes = bytes + ?, detail_bytes = detail_bytes + ?, image_seconds = image_seconds + ? WHERE "
        "id = ?",
        std::ssize(content), std::ssize(text), seconds, id);
    database_.run("DELETE FROM pending WHERE job = ? AND position = ?", id, lease.position);
    if (database_.integer("SELECT 1 FROM pending WHERE job = ?", id) == 0) mark_ended(id, Status::Done, std::nullopt);
  });
  hooks_.on_image(publish(id).owner, seconds);
}

void Queue::fail(const Lease& lease, const ApiError& fault) {
  const std::scoped_lock lock(mutex_);
  end(lease.job, Status::Failed, fault);
}

void Queue::report_crash(const Lease& lease, std::string_view how) {
  const std::scoped_lock lock(mutex_);
  if (!is_pending(lease)) return;
  const int64_t crashes =
      1 + database_.integer("SELECT crashes FROM pending WHERE job = ? AND position = ?", lease.job, lease.position);
  if (crashes >= kMaxCrashes) {
    return end(lease.job, Status::Failed,
               ApiError(ErrorCode::EngineCrashed, "the engine died {} times on image {}; the last time, {}", crashes,
                        lease.position, how));
  }
  put_back(lease, 0, 1);
}

void Queue::release(const Lease& lease, bool may_be_to_blame) {
  const std::scoped_lock lock(mutex_);
  if (is_pending(lease)) put_back(lease, may_be_to_blame ? 0 : -1, 0);
}

void Queue::put_back(const Lease& lease, int more_attempts, int more_crashes) {
  running_[lease.job].erase(lease.position);
  write([&] {
    database_.run(
        "UPDATE pending SET claimed = 0, attempts = attempts + ?, crashes = crashes + ? "
        "WHERE job = ? AND position = ? AND claimed",
        more_attempts, more_crashes, lease.job, lease.position);
    database_.run("UPDATE jobs SET status = 'queued' WHERE id = ?", lease.job);
  });
  publish(lease.job);
}

bool Queue::is_pending(const Lease& lease) {
  return database_.integer("SELECT 1 FROM pending WHERE job = ? AND position = ?", lease.job, lease.position) != 0;
}

bool Queue::is_wanted(const Lease& lease) {
  const std::scoped_lock lock(mutex_);
  return is_pending(lease);
}

int Queue::waiting() {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(database_.integer("SELECT count(*) FROM pending WHERE NOT claimed"));
}

}  // namespace tandem
