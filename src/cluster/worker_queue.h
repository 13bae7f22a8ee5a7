// The orders that a worker holds, and its unsent reports on them. To the engine it is a JobSource. It never blocks on
// Valkey, which other threads talk to.
#pragma once

#include <condition_variable>
#include <deque>

#include "cluster/valkey_queue.h"
#include "jobs/job_source.h"
#include "jobs/status_store.h"

namespace tandem {

/// Thread-safe. A lease's id is its order's id.
class WorkerQueue final : public JobSource {
 public:
  explicit WorkerQueue(const StatusStore& status_store) : status_store_(status_store) {}

  // For the thread that fetches orders.

  /// Waits until the engine could use another order. Returns false on a timeout.
  bool wait_for_room(std::chrono::milliseconds timeout);
  /// The ids of the orders that this worker has refused recently.
  std::set<std::string> refused();
  /// Starts renewing the order's lease, until the order is reported on.
  void hold(const std::string& id);
  void offer(LeasedImage leased);
  void refuse(const std::string& id, const ApiError& error);
  /// Sets how many images the server has queued for each worker.
  void set_backlog(int images);

  // For the thread that sends reports.

  /// Returns the oldest unsent report, which stays first until `sent` is called.
  std::shared_ptr<const Message> next_report(std::chrono::milliseconds timeout);
  void sent();
  std::vector<std::string> held();
  /// Forgets an order that the server has withdrawn.
  void drop(const std::string& id);
  /// Gives up the order that the engine has not taken, if there is one.
  void return_offer();

  // For the engine.

  std::optional<LeasedImage> claim(bool idle) override;
  void begin(const Lease& lease) override;
  void complete(const Lease& lease, std::string_view content, Json details) override;
  /// An error that may be specific to this worker is reported as a refusal, so that another worker can try.
  void fail(const Lease& lease, const ApiError& error) override;
  void report_crash(const Lease& lease, std::string_view how) override;
  bool is_wanted(const Lease& lease) override;
  int waiting() override;
  int64_t revision() const override { return revision_; }

 private:
  struct Held {
    bool started = false;
    bool run_alone = false;
  };

  // These are called under the mutex.
  bool has_room() const;
  void report(const std::string& id, std::string_view type, Message message);
  void note_change();

  const StatusStore& status_store_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, Held> held_;
  std::optional<LeasedImage> offer_;
  std::map<std::string, Stopwatch> refused_;
  std::deque<std::shared_ptr<const Message>> reports_;
  int backlog_ = 0;
  std::atomic<int64_t> revision_ = 0;
};

}  // namespace tandem
