// One group of devices at work: it slots images as places come free, and moves each through the stages.
#pragma once

#include <map>

#include "base/system.h"
#include "engine/events.h"
#include "engine/loading/model_cache.h"

namespace tandem {

/// What crews have in common.
struct ReplicaContext {
  ModelCache& models;
  Hardware& hardware;
  WeightStore& store;
  EventQueue& events;
};

/// An image, with this group's plan for it.
struct Assignment {
  std::shared_ptr<const Task> task;
  std::shared_ptr<Executable> executable;
};

struct Usage {
  /// The largest plan that the device ran. It has an empty arena if the device stayed idle.
  DevicePlan planned;
  /// Its largest arena, as the device counts it, and its context.
  int64_t peak_bytes = 0;
};

class Replica {
 public:
  /// Gives the group's next image, if there is one and `suits` accepts it.
  using Take = std::function<std::optional<Assignment>(const std::function<bool(const Assignment&)>& suits)>;

  explicit Replica(const ReplicaContext& context) : context_(context) {}

  /// Makes the devices ready for images of this plan and these weights.
  void load(const Assignment& assignment);
  /// Makes images until there are no more to take. What is wrong with one image goes to the mailbox, and it goes on.
  void work(const Take& take);

  /// Raises the figures of its own devices to what it has used.
  void add_usage(std::span<Usage> devices) const;

 private:
  struct Slot {
    std::shared_ptr<const Task> task;
    std::optional<ImageInputs> job;
    int stage = 0;
    /// The leg in hand, the turns queued in it, and those queued in all.
    size_t leg = 0;
    int turn = 0;
    int model_calls = 0;
    int steps_told = 0;
    Stopwatch watch;
  };
  /// An image whose last stage has been queued.
  struct PendingOutput {
    int slot = 0;
    std::shared_ptr<const Task> task;
    int steps_told = 0;
    Stopwatch watch;
    std::shared_ptr<const InpaintRegion> patch;
  };

  const Plan& plan() const { return *executable_->plan; }
  bool is_loaded_for(const Assignment& assignment) const;
  int occupied_slots() const;
  void fill_slots(const Take& take);
  void admit(const Assignment& assignment);
  void take_turn();
  void advance(int stage);
  void tell_steps(int index);
  void move_on(int index);
  void deliver();

  ReplicaContext context_;
  std::shared_ptr<Executable> executable_;
  std::shared_ptr<const WeightSet> weights_;
  std::optional<Runner> runner_;
  std::vector<Slot> slots_;
  std::vector<PendingOutput> leavers_;
  std::map<int, Usage> usage_;  // By device.
};

}  // namespace tandem
