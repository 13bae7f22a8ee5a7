// Jobs, from when they are accepted until they expire, kept in SQLite. It hands out images and records what becomes of
// them, but makes none.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "jobs/event_log.h"
#include "jobs/job_source.h"
#include "jobs/queue/data_folder.h"
#include "jobs/queue/search.h"
#include "jobs/queue/sqlite.h"

namespace tandem {

struct QueueOptions {
  std::filesystem::path folder;
  /// The most images that may be waiting or in flight.
  int max_images = kDefaultQueueImages;
  /// For jobs that have ended. Zero is no limit.
  double retention_seconds = 0;
  int64_t max_storage_bytes = 0;
};

struct Page {
  /// Newest first.
  std::vector<Job> jobs;
  /// The `before` of the next page, if there is one.
  std::optional<int64_t> next;
};

/// Thread-safe. An id that no job has is an ApiError with the code NotFound.
class Queue final : public JobSource {
 public:
  /// Images that were in flight when the last server stopped wait again, and private jobs, whose callers have gone, are
  /// removed. `on_end` must not call the queue. Errors and warnings are stored as `redact` leaves them.
  Queue(QueueOptions options, EventLog& event_log, std::function<void(const Job&)> on_end, Redact redact);

  /// The job is on the disk when this returns. A key that was seen before gives the job that it made then.
  Job submit(Submission submission);
  /// That job, if there is one.
  std::optional<Job> earlier(const Submission& submission);
  Job get(const std::string& id);
  /// The same, as soon as it has ended or the time is up.
  Job wait(const std::string& id, std::chrono::milliseconds timeout);
  bool is_active(const std::string& id);
  /// No `statuses` is all of them.
  Page page(int limit, std::optional<int64_t> before, const std::vector<Status>& statuses);
  /// The same for the jobs that have an image that matches, each with only those images. None is private.
  Page find(const Search& search, int limit, std::optional<int64_t> before, const std::vector<Status>& statuses);
  std::filesystem::path image_file(const Job& job, int index) const;
  std::string read_image(const Job& job, int index) const;
  const std::filesystem::path& folder() const { return options_.folder; }

  /// The images that it has made stay. A job that has ended stays as it is.
  Job cancel(const std::string& id);
  /// With its files, and leaving no trace in the database's.
  void remove(const std::string& id);
  /// The same for one image of a job that has ended. The job goes with its last image.
  void remove_image(const std::string& id, int index);
  /// Removes the jobs that are past the limits, but never the newest for want of space.
  void expire();
  /// Keeps a job from expiring for as long as the result lives.
  std::shared_ptr<void> hold(const std::string& id);

  // For whoever makes the images.

  /// Whether a job must wait for now, whatever its turn.
  using HoldBack = std::function<bool(const std::string& job, const std::string& client)>;

  /// Counts an attempt at the next image. Clients take turns, and so do one client's jobs, but images for the
  /// weights that are loaded may overtake.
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
  Job read(const std::string& id);
  bool active(const std::string& id);
  std::optional<Job> repeated(const Submission& submission);
  void check_room(const std::string& client, int count);
  void insert(const std::string& id, const Submission& submission);
  struct WaitingJob {
    std::string id;
    std::string client;
    /// It goes before the job whose turn it is.
    bool overtakes = false;
  };
  std::optional<WaitingJob> next_job(const HoldBack& hold_back);
  const std::string& weights_of(const std::string& id);
  LeasedImage make_leased_image(const Lease& lease);
  bool is_pending(const Lease& lease);
  void put_back(const Lease& lease, int more_attempts, int more_crashes);
  void write(const std::function<void()>& changes);
  void mark_ended(const std::string& id, Status status, const std::optional<ApiError>& fault);
  void end(const std::string& id, Status status, const std::optional<ApiError>& fault);
  Job publish(const std::string& id);
  void erase(const std::vector<std::string>& ids);
  void empty_log();

  QueueOptions options_;
  EventLog& event_log_;
  std::function<void(const Job&)> on_end_;
  Redact redact_;
  DataFolder folder_;

  std::mutex mutex_;
  std::condition_variable ended_;
  Database database_;
  int64_t turn_ = 0;
  /// When each client that has work was last served.
  std::map<std::string, int64_t> served_;
  /// The names of the models and LoRAs of each waiting job, and of the last image that was claimed.
  std::map<std::string, std::string> weights_;
  std::string last_weights_;
  int overtakes_ = 0;
  std::multiset<std::string> held_;
  std::atomic<int64_t> revision_ = 0;
};

}  // namespace tandem
