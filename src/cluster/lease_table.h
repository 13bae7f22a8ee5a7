// The server's account of the orders that it has in Valkey. The queue stays the only truth: it lends out a few images
// at a time, in its own order, and gets back any that Valkey or a worker loses.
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

  /// A worker's report on an order. Hearing it twice does no harm.
  void on_message(const Message& report);
  void note_start(const RunningImage& image);
  /// Withdraws what is no longer wanted, and gives the queue back what has been lost.
  void reconcile();
  /// Keeps an unread order there for each worker. A `mode` that is not empty goes with them.
  void post(const std::string& mode);

  /// Gives the queue back those that no worker has started, and says whether any are left.
  bool release_unstarted();
  /// Gives the queue back all that are posted, without a word to Valkey.
  void release_all();

 private:
  struct Entry {
    Lease lease;
    int64_t bytes = 0;
    /// Absent until a worker reads it.
    std::optional<ValkeyQueue::LeaseState> lease_state;
    bool started = false;
    /// The workers that cannot make it, and why the last could not.
    std::set<std::string> refusers;
    std::optional<ApiError> refusal;
    /// How many refusals blamed the request, and not a missing file or too little memory.
    int rejections = 0;
    /// Only a worker that is away could make it.
    bool waiting_for_worker = false;
  };

  /// An image that is claimed, while its models are read for the first time.
  struct PendingOrder {
    Lease lease;
    Encoding encoding;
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
