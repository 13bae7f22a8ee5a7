// Tracks the orders that the server has in Valkey. An order is one image for a worker to make. The SQLite queue stays
// the source of truth: it leases out a few images at a time, and gets back any that Valkey or a worker loses.
#pragma once

#include <future>
#include <list>

#include "cluster/request_codec.h"
#include "cluster/worker_registry.h"
#include "jobs/queue/queue.h"

namespace tandem {

/// For one thread. After a ValkeyError, any of its functions may be called again.
class LeaseTable {
 public:
  LeaseTable(Queue& queue, ValkeyQueue& valkey, RequestCodec& codec, const WorkerRegistry& registry)
      : queue_(queue), valkey_(valkey), codec_(codec), registry_(registry) {}

  /// Handles a worker's report on an order. A duplicate report is harmless.
  void on_message(const Message& report);
  /// Also fills in its owner.
  void note_start(RunningImage& image);
  /// Withdraws the orders of cancelled jobs, and requeues images whose orders were lost or whose leases have lapsed.
  void reconcile();
  /// Posts orders until Valkey has an unread one for each worker. Each carries `mode`, the placement mode, which may be
  /// empty.
  void post(const std::string& mode);

  /// Requeues the images that no worker has started. Returns whether any orders remain.
  bool release_unstarted();
  /// Requeues every posted image, without contacting Valkey.
  void release_all();

 private:
  struct Entry {
    Lease lease;
    int64_t bytes = 0;
    /// Absent until a worker reads the order.
    std::optional<ValkeyQueue::LeaseState> lease_state;
    bool started = false;
    /// The workers that refused the order, and the latest reason.
    std::set<std::string> refusers;
    std::optional<ApiError> refusal;
    /// How many refusals blamed the request, and not a missing file or too little memory.
    int rejections = 0;
    /// Every present worker refused the order, but one that left recently may come back.
    bool waiting_for_worker = false;
  };

  /// A leased image whose order is still being encoded, which is slow the first time that a model's files are hashed.
  struct PendingOrder {
    Lease lease;
    ImageEncoding encoding;
    std::shared_future<Message> order;
  };

  void close(const std::string& id);
  bool no_worker_can_run(Entry& entry);
  bool prepare_next();
  void post_order(const PendingOrder& pending, const std::string& mode, int workers);
  bool is_held_back(const std::string& job, const std::string& client) const;

  Queue& queue_;
  ValkeyQueue& valkey_;
  RequestCodec& codec_;
  const WorkerRegistry& registry_;
  /// By the order's id.
  std::map<std::string, Entry> entries_;
  std::list<PendingOrder> pending_orders_;
  Stopwatch since_cleanup_;
  std::optional<int64_t> reconciled_revision_;
};

}  // namespace tandem
