// The engine's one queue. It decides which image is next and how the devices are arranged for it, and prepares its
// inputs, all while the devices work on earlier images. It has a thread of its own, which only events wake.
#pragma once

#include "engine/scheduling/replica_pool.h"

namespace tandem {

/// Its public functions are thread-safe, and do not block.
class Scheduler {
 public:
  Scheduler(ModelCache& models, Hardware& hardware, std::shared_ptr<WeightStore> store, Policy policy);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// Every batch must have failed or ended.
  ~Scheduler();

  /// The images are made in this order, unless `order_by_length` finds a quicker one. Batches take turns, an image
  /// each.
  void add(std::shared_ptr<Batch> batch, std::vector<ImageTask> images);
  void set_policy(Policy policy);
  void set_backlog(int images);
  /// For when a batch has failed.
  void wake();
  std::exception_ptr fault() { return pool_.fault(); }

 private:
  struct QueuedBatch {
    std::shared_ptr<Batch> batch;
    std::deque<ImageTask> images;
    bool has_started = false;
    /// The pictures of the task that was prepared last, which the next image mostly shares.
    std::shared_ptr<const Task> decoded_task;
    DecodedInputs decoded;
  };
  /// A deployment, and the length of the image that it was planned for.
  struct CachedPlan {
    std::shared_ptr<const Deployment> deployment;
    int length = 0;
  };
  /// The deployment in use, which holds for as long as the queue shortens only by the images that it makes.
  struct Arrangement {
    PlanKey key;
    CachedPlan plan;
    int images_left = 0;
    /// How many images are prepared ahead: one for each slot.
    int lookahead = 1;
  };

  /// Runs `change` on the scheduler's thread, and then `schedule`.
  void post(std::function<void()> change);
  void schedule();
  std::list<QueuedBatch>::iterator next_batch();
  void arrange(QueuedBatch& queued, const ReplicaPool::Status& status);
  PreparedImage prepare(QueuedBatch& queued);
  void recover_from(const std::exception_ptr& out_of_memory);
  void put_back(const std::shared_ptr<Batch>& batch, const ImageTask& image);
  /// From any thread.
  void retry_wider(std::shared_ptr<Batch> batch, ImageTask image);
  void keep_wider(std::shared_ptr<const Model> model);
  void widen_if_overflowing(QueuedBatch& queued) const;
  void forget_plans();

  ModelCache& models_;
  Hardware& hardware_;
  Policy policy_;
  ReplicaPool pool_;

  std::list<QueuedBatch> batches_;
  int backlog_ = 0;
  std::weak_ptr<const WeightSet> last_weights_;
  int overtakes_ = 0;
  /// The batch that last ran out of memory.
  std::weak_ptr<Batch> retried_;
  /// The models whose autoencoders have overflowed.
  std::set<std::weak_ptr<const Model>, std::owner_less<>> overflowing_;
  Arrangement arrangement_;
  LruCache<std::tuple<PlanKey, std::vector<int>, int>, CachedPlan> plans_{32};
  /// The planner gives a group equal plans for queues of different lengths. The first stays, and is compiled once.
  LruCache<std::tuple<PlanKey, std::vector<int>, Mesh, bool, int>, std::shared_ptr<Executable>> executables_{16};
  SerialQueue thread_;
};

}  // namespace tandem
