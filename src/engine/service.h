// Makes images as they are asked for, with no end in sight. Groups of devices form and part as the queue grows and
// shrinks, each on a thread of its own, and none waits for another's image.
#pragma once

#include <list>
#include <thread>

#include "engine/agenda.h"
#include "engine/crew.h"
#include "engine/feed.h"

namespace tandem {

class Service {
 public:
  using MakeTask = std::function<Task(const Order&)>;

  Service(Library& library, Hardware& hardware, WeightStore& store, AgendaMaker& agendas);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  /// See `Engine::serve`.
  void run(Feed& feed, const MakeTask& make_task, Observer& observer);

 private:
  /// A crew and its thread. The flags are under the mutex.
  struct Post {
    Post(std::vector<int> devices, const Workshop& workshop) : ids(std::move(devices)), crew(workshop) {}

    std::vector<int> ids;
    Crew crew;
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
  void pass_on(News news, Observer& observer);
  void work(Post& post);
  void retire_all();

  Mailbox mailbox_;
  Workshop workshop_;
  AgendaMaker& agendas_;
  /// Taken from the feed, and not yet ended.
  std::set<int> active_;
  std::deque<Failure> refusals_;
  decltype(Offer::executables) last_arranged_;
  /// The planner gives a group equal plans for queues of different lengths. The first stays, and is compiled once.
  LruCache<std::tuple<int64_t, Layout, std::vector<int>, Strategy, int>, std::shared_ptr<Executable>> executables_{16};

  std::mutex mutex_;
  std::condition_variable changed_;
  Offer offer_;
  std::exception_ptr fault_;
  std::list<Post> posts_;
};

}  // namespace tandem
