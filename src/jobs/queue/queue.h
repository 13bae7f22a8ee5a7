// Jobs, from when they are accepted until they expire, kept in SQLite. It hands out images and records what becomes of
// them, but makes none.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "base/system.h"
#include "jobs/event_log.h"
#include "jobs/job_source.h"
#include "jobs/queue/data_folder.h"
#include "jobs/queue/history.h"

namespace tandem {

struct QueueOptions {
  std::filesystem::path folder;
  /// The most images that may be waiting or in flight.
  int max_images = kDefaultQueueImages;
  /// For jobs that have ended. Zero is no limit.
  double retention_seconds = 0;
  int64_t max_storage_bytes = 0;
};

/// Neither may call the queue.
struct QueueHooks {
  std::function<void(const std::string& owner, double seconds)> on_image = [](const std::string&, double) {};
  std::function<void(const JobSummary&)> on_end = [](const JobSummary&) {};
  /// The time on devices of the images that were unfinished when their job ended.
  std::function<void(const std::string& owner, double seconds)> on_abandoned = [](const std::string&, double) {};
};

/// Thread-safe. An id that no job of `owner` has is an ApiError with the code NotFound.
class Queue final : public JobSource {
 public:
  /// Images that were in flight when the last server stopped wait again, and private jobs, whose callers have gone, are
  /// removed. Errors and warnings are stored as `redact` leaves them.
  Queue(QueueOptions options, EventLog& event_log, QueueHooks hooks, Redact redact);

  History& history() { return history_; }
  const StorageHealth& health() const { return health_; }
  const std::filesystem::path& folder() const { return options_.folder; }

  /// The job is on the disk when this returns. An idempotency key that was seen before gives the job that it made then.
  JobSummary submit(Submission submission);
  /// That job, if there is one.
  std::optional<JobSummary> earlier(const Submission& submission);
  /// Returns as soon as the job has ended or the time is up.
  JobSummary wait(const std::string& owner, const std::string& id, std::chrono::milliseconds timeout);
  /// The images that each key has waiting or in flight.
  std::map<std::string, int> images_by_key();

  /// The images that it has made stay. A job that has ended stays as it is.
  JobSummary cancel(const std::string& owner, const std::string& id);
  void cancel_all(const std::string& owner, double created_before);
  /// With its files, and leaving no trace in the database's. If it throws, no picture has gone.
  void remove(const std::string& owner, const std::string& id);
  /// The same for a job that may have gone already. A failure is only logged.
  void discard(const std::string& owner, const std::string& id);
  /// Like `remove`, for one image of a job that has ended. The job goes with its last image.
  void remove_image(const std::string& owner, const std::string& id, int64_t index);
  /// While the result lives the job does not expire, and its files stay even if it is removed. It never waits for a
  /// write.
  std::shared_ptr<void> hold(const std::string& id);

  // Each of these is to be called about once a second.

  /// Removes the jobs that are past the limits, and the files that a backup or a fault has kept.
  void expire();
  /// Brings `health` up to date.
  void check_storage();

  // For whoever makes the images.

  /// Whether a job must wait for now, whatever its turn. All the clients of a named key count as one `client`.
  using HoldBack = std::function<bool(const std::string& job, const std::string& client)>;

  /// Counts an attempt at the next image. Keys take turns, as do one key's clients and one client's jobs, but images
  /// for the weights that are loaded may overtake.
  std::optional<LeasedImage> claim(bool idle, const HoldBack& hold_back);
  std::optional<LeasedImage> claim(bool idle) override { return claim(idle, {}); }
  void add_warnings(const std::string& id, const std::vector<std::string>& warnings);
  void begin(const Lease& lease) override;
  /// Of two attempts at one image, the first to end is kept.
  void complete(const Lease& lease, std::string_view content, Json details) override;
  /// Ends the whole job.
  void fail(const Lease& lease, const ApiError& fault) override;
  /// The image waits again, unless the engine has now died on it too often.
  void report_crash(const Lease& lease, std::string_view how) override;
  /// The image waits again. The attempt counts only if it `may_be_to_blame`.
  void release(const Lease& lease, bool may_be_to_blame);

  bool is_wanted(const Lease& lease) override;
  int waiting() override;
  int64_t revision() const override { return revision_; }

 private:
  // These are called under the mutex.
  bool active(const std::string& id);
  std::optional<JobSummary> repeated(const Submission& submission);
  void check_room(const Submission& submission);
  void insert(const std::string& id, const Submission& submission);
  struct WaitingJob {
    std::string id;
    std::string owner;
    std::string client;
    /// It goes before the job whose turn it is.
    bool overtakes = false;

    /// Who counts as one against a limit. A client chooses its own name, so those of a named key are taken together.
    const std::string& party() const { return owner == kDefaultKey ? client : owner; }
  };
  std::optional<WaitingJob> next_job(const HoldBack& hold_back);
  const std::string& weights_of(const std::string& id);
  LeasedImage make_leased_image(const Lease& lease);
  bool is_pending(const Lease& lease);
  void put_back(const Lease& lease, int more_attempts, int more_crashes);
  void write(const std::function<void()>& changes);
  void mark_ended(const std::string& id, Status status, const std::optional<ApiError>& fault);
  void end(const std::string& id, Status status, const std::optional<ApiError>& fault);
  JobSummary publish(const std::string& id);
  void report_end(const JobSummary& job);
  void announce(const JobSummary& job);
  void erase(const std::vector<std::string>& ids);
  void sweep();
  void empty_trash();
  bool is_held(const std::string& id);
  std::vector<std::string> past_retention();
  std::vector<std::string> past_storage_limit();

  QueueOptions options_;
  EventLog& event_log_;
  QueueHooks hooks_;
  Redact redact_;
  DataFolder folder_;
  StorageHealth health_;

  std::mutex mutex_;
  std::condition_variable ended_;
  Database database_;
  History history_{folder_, health_};
  int64_t turn_ = 0;
  /// When each key that has work was last served, and each of its clients. The key's own entry has no client.
  std::map<std::pair<std::string, std::optional<std::string>>, int64_t> served_;
  /// The names of the models and LoRAs of each waiting job, and of the last image that was claimed.
  std::map<std::string, std::string> weights_;
  std::string last_weights_;
  int overtakes_ = 0;
  /// Since each image of each job began.
  std::map<std::string, std::map<int, Stopwatch>> running_;
  /// What `sweep` has yet to do: the uploads of these jobs, the files in the table `trash`, and the write-ahead log.
  std::vector<std::string> stale_uploads_;
  bool has_trash_ = true;
  bool log_has_deleted_rows_ = false;
  std::atomic<int64_t> revision_ = 0;

  std::mutex held_mutex_;
  std::multiset<std::string> held_;
};

}  // namespace tandem
