// Plans a batch whose requests may differ in layout. The planner itself takes one at a time.
#pragma once

#include <map>

#include "engine/hardware/hardware.h"
#include "engine/task.h"

namespace tandem {

/// One group's plan for each layout that it may be handed.
using PlansByLayout = std::map<PlanKey, std::shared_ptr<const Plan>>;
using Tasks = std::vector<std::shared_ptr<const Task>>;

struct BatchSchedule {
  /// In the order that they are handed out: each phase takes the next `images` of them.
  Tasks tasks;
  Deployment deployment;
  /// By phase and group.
  std::vector<std::vector<PlansByLayout>> plans;
};

class PlanCache {
 public:
  /// Both must outlive it.
  PlanCache(Hardware& hardware, const Policy& policy) : hardware_(hardware), policy_(policy) {}

  /// Each layout gets the arrangement that suits it, one after another, and within that images of the same weights
  /// go together. Only replicas that were asked for take all in the order given. Throws DoesNotFit if any task does
  /// not.
  BatchSchedule make(Tasks tasks);

  /// For images of this task's layout. `ids` makes it for one given group of devices. The result holds until the next
  /// call.
  const Deployment& deploy(const Task& task, const std::vector<int>& model_calls, int images,
                           const std::vector<int>& ids = {});

  /// For when the limits or the policy have changed.
  void forget();
  /// Counts the calls of `forget`.
  int64_t edition() const { return edition_; }

 private:
  BatchSchedule make(Tasks tasks, bool together);
  void add(BatchSchedule& agenda, std::span<const std::shared_ptr<const Task>> tasks);
  bool calibrate_disk_for(const Deployment& deployment, const Model& model);

  Hardware& hardware_;
  const Policy& policy_;
  int64_t edition_ = 0;
  LruCache<std::tuple<PlanKey, std::vector<int>, int, std::vector<int>>, Deployment> deployments_{32};
};

}  // namespace tandem
