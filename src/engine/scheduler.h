// Makes images as they are asked for, with no end in sight. Groups of devices form and part as the queue grows and
// shrinks, each on a thread of its own, and none waits for another's image.
#pragma once

#include <list>
#include <thread>

#include "engine/feed.h"
#include "engine/plan_cache.h"
#include "engine/replica.h"

namespace tandem {

class Scheduler {
 public:
  using MakeTask = std::function<Task(const Order&)>;

  Scheduler(ModelCache& models, Hardware& hardware, WeightStore& store, PlanCache& agendas);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// See `Engine::serve`.
  void run(Feed& feed, const MakeTask& make_task, Observer& observer);

 private:
  /// A crew and its thread. The flags are under the mutex.
  struct Post {
    Post(std::vector<int> devices, const ReplicaContext& context) : ids(std::move(devices)), replica(context) {}

    std::vector<int> ids;
    Replica replica;
    int64_t host_bytes = 0;
    bool busy = false;
    bool retired = false;
    std::jthread thread;
  };

  /// The next image, with a plan for each group that may take it.
  struct Offer {
    std::shared_ptr<const Task> task;
    std::map<std::vector<int>, std::shared_ptr<Executable>> executables;
  };

  void cancel(int index);
  void offer_next(Feed& feed, const MakeTask& make_task, Observer& observer);
  Offer arrange(std::shared_ptr<const Task> task, int backlog, Observer& observer);
  void staff(const Offer& offer);
  void withdraw(int index, std::exception_ptr reason);
  void pass_on(EngineEvent news, Observer& observer);
  void work(Post& post);
  void retire_all();

  EventQueue events_;
  ReplicaContext context_;
  PlanCache& agendas_;
  /// Taken from the feed, and not yet ended.
  std::set<int> active_;
  std::deque<ImageError> refusals_;
  decltype(Offer::executables) last_arranged_;
  /// The planner gives a group equal plans for queues of different lengths. The first stays, and is compiled once.
  LruCache<std::tuple<int64_t, PlanKey, std::vector<int>, Strategy, int>, std::shared_ptr<Executable>> executables_{16};

  std::mutex mutex_;
  std::condition_variable changed_;
  Offer offer_;
  std::exception_ptr fault_;
  std::list<Post> posts_;
};

}  // namespace tandem
