// Gives prepared images to replicas, in order. Each replica has a thread. Replicas form and part as the images' plans
// ask, and one waits for another only if they share a device.
#pragma once

#include <list>

#include "engine/scheduling/replica.h"

namespace tandem {

/// Thread-safe.
class ReplicaPool {
 public:
  struct Status {
    int waiting_images = 0;
    int busy_replicas = 0;
    int busy_devices = 0;
    /// An allocation has failed for the first waiting image. Nothing more starts until `drain`.
    std::exception_ptr out_of_memory;
  };

  /// `on_change` is called from any thread when the status may have changed. Neither callback may block.
  ReplicaPool(Hardware& hardware, std::shared_ptr<WeightStore> store, std::function<void()> on_change,
              Replica::OnOverflow on_overflow)
      : hardware_(hardware),
        store_(std::move(store)),
        on_change_(std::move(on_change)),
        on_overflow_(std::move(on_overflow)) {}

  void add(PreparedImage image);
  /// It first drops the waiting images whose batches have failed.
  Status status();
  /// Waits for the images that are running, ends every replica, and gives back the images that have not started.
  /// It must be called before the pool is destroyed.
  std::deque<PreparedImage> drain();
  /// The first failure of a device or the host, if there has been one.
  std::exception_ptr fault();

 private:
  /// A replica's thread, as the others see it.
  struct ReplicaThread {
    std::vector<int> devices;
    std::deque<PreparedImage> assigned;
    /// Its images, with those that are assigned, and what the latest of them uses.
    int images = 0;
    std::shared_ptr<Executable> executable;
    std::shared_ptr<const WeightSet> weights;
    bool is_retired = false;
    std::shared_future<void> exit;
  };

  // These are called under the mutex.
  void dispatch();
  const GroupPlan* choose_group(const PreparedImage& image);
  bool has_room(const GroupPlan& group, const PreparedImage& image, bool must_be_loaded) const;
  bool reserve_host_memory(const PreparedImage& image);
  ReplicaThread& thread_for(const std::vector<int>& devices);
  void retire_if(const std::function<bool(const ReplicaThread&)>& condition);

  void run(ReplicaThread& thread);
  void serve(ReplicaThread& thread, Replica& replica, std::deque<PreparedImage>& admitting);

  Hardware& hardware_;
  std::shared_ptr<WeightStore> store_;
  std::function<void()> on_change_;
  Replica::OnOverflow on_overflow_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<PreparedImage> waiting_;
  std::list<std::shared_ptr<ReplicaThread>> threads_;
  /// The ends of retired threads, which may still be handing over a picture.
  std::vector<std::shared_future<void>> retiring_;
  /// The most pinned memory that each group has needed for its buffers, and the sum of that for the groups at work.
  std::map<std::vector<int>, int64_t> buffer_bytes_;
  int64_t reserved_bytes_ = 0;
  size_t round_robin_turn_ = 0;
  bool is_draining_ = false;
  std::exception_ptr out_of_memory_;
  std::exception_ptr fault_;
};

}  // namespace tandem
