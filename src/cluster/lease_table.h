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
  void note_start(const RunningImage& drawing);
  /// Withdraws what is no longer wanted, and gives the queue back what has been lost.
  void audit();
  /// Keeps an unread order there for each worker. A `mode` that is not empty goes with them.
  void post(const std::string& mode);

  /// Gives the queue back those that no worker has started, and says whether any are left.
  bool wind_down();
  /// Gives the queue back all that are posted, without a word to Valkey.
  void abandon();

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
    int complaints = 0;
    /// Only a worker that is away could make it.
    bool is_stranded = false;
  };

  /// An image that is claimed, while its models are read for the first time.
  struct Draft {
    Lease lease;
    Encoding encoding;
    std::shared_future<Message> order;
  };

  void close(const std::string& id);
  bool is_hopeless(Entry& entry);
  bool draft_next();
  void post_draft(const Draft& draft, const std::string& mode, int workers);
  bool is_held_back(const std::string& job, const std::string& client) const;

  Queue& queue_;
  ValkeyQueue& valkey_;
  RequestCodec& codec_;
  const WorkerRegistry& registry_;
  /// By the order's id.
  std::map<std::string, Entry> entries_;
  std::list<Draft> drafts_;
  Stopwatch since_tidying_;
  std::optional<int64_t> audited_revision_;
};

}  // namespace tandem
