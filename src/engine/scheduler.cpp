#include "engine/scheduler.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace tandem {
namespace {

constexpr std::chrono::milliseconds kPoll(10);
/// A queue longer than there are devices is planned for as this many images for each.
constexpr int kLongQueue = 8;

bool overlap(const std::vector<int>& a, const std::vector<int>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

}  // namespace

Scheduler::Scheduler(ModelCache& models, Hardware& hardware, WeightStore& store, PlanCache& agendas)
    : context_{models, hardware, store, events_}, agendas_(agendas) {}

Scheduler::~Scheduler() { retire_all(); }

void Scheduler::retire_all() {
  events_.stop();
  {
    const std::scoped_lock lock(mutex_);
    for (Post& post : posts_) post.retired = true;
  }
  changed_.notify_all();
  posts_.clear();
}

void Scheduler::run(Feed& feed, const MakeTask& make_task, Observer& observer) {
  events_.expect_senders(1);
  while (!feed.closed() || !active_.empty()) {
    for (const int index : feed.cancelled()) cancel(index);
    offer_next(feed, make_task, observer);
    observer.on_progress({.loaded_bytes = events_.loaded_bytes});
    for (ImageError& refusal : std::exchange(refusals_, {})) pass_on(std::move(refusal), observer);
    if (auto news = events_.collect(kPoll)) pass_on(std::move(*news), observer);
    if (const std::scoped_lock lock(mutex_); fault_) break;
  }
  retire_all();
  // No finished picture is lost to another's fault.
  while (auto news = events_.collect({})) pass_on(std::move(*news), observer);
  if (fault_) std::rethrow_exception(fault_);
}

void Scheduler::pass_on(EngineEvent news, Observer& observer) {
  if (const auto index = ended_by(news)) active_.erase(*index);
  observer.tell(std::move(news));
}

void Scheduler::cancel(int index) {
  if (!active_.contains(index)) return;
  const std::scoped_lock lock(mutex_);
  offer_.task&& offer_.task->index == index ? withdraw(index, std::make_exception_ptr(Cancelled()))
                                            : events_.cancel(index);
}

/// Under the mutex.
void Scheduler::withdraw(int index, std::exception_ptr reason) {
  offer_ = {};
  refusals_.push_back({index, std::move(reason)});
}

// The offer is drawn up again each time, since the queue behind it changes which groups suit.
void Scheduler::offer_next(Feed& feed, const MakeTask& make_task, Observer& observer) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Task> offered = offer_.task;
  lock.unlock();
  const std::optional<Order> order = offered || feed.closed() ? std::nullopt : feed.take();
  if (!offered && !order) return;
  const int index = offered ? offered->index : order->index;
  active_.insert(index);
  const int backlog = static_cast<int>(active_.size()) + feed.waiting();

  Offer offer;
  std::exception_ptr refusal;
  try {
    offer = arrange(offered ? offered : std::make_shared<const Task>(make_task(*order)), backlog, observer);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  if (!refusal) staff(offer);
  lock.lock();
  if (offer_.task != offered) return;  // A crew has taken it meanwhile.
  if (refusal) return withdraw(index, refusal);
  if (offer.task == offer_.task && offer.executables == offer_.executables) return;
  offer_ = std::move(offer);
  changed_.notify_all();
}

// Lengths of queue and numbers of steps are rounded, so that few plans serve them all.
Scheduler::Offer Scheduler::arrange(std::shared_ptr<const Task> task, int backlog, Observer& observer) {
  const int devices = static_cast<int>(context_.hardware.profiles().size());
  const int images = devices == 1 ? 1 : backlog <= devices ? backlog : kLongQueue * devices;
  std::vector<int> model_calls = task->model_calls;
  for (int& count : model_calls) count = static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  Offer offer{std::move(task)};
  const PlanKey& layout = offer.task->layout;
  const Deployment& deployment = agendas_.deploy(*offer.task, model_calls, images);
  for (const Group& group : deployment.waves.front().groups) {
    offer.executables[group.ids()] =
        executables_.get({agendas_.edition(), layout, group.ids(), group.strategy, group.plan->slots},
                         [&] { return std::make_shared<Executable>(group.plan); });
  }
  if (std::exchange(last_arranged_, offer.executables) != offer.executables) observer.on_plan(deployment, images);
  return offer;
}

// Each group of the offer gets a crew as soon as the crews that have its devices are idle.
void Scheduler::staff(const Offer& offer) {
  for (const auto& [ids, executable] : offer.executables) {
    auto post = std::ranges::find(posts_, ids, &Post::ids);
    if (post == posts_.end()) {
      std::unique_lock lock(mutex_);
      if (std::ranges::any_of(posts_, [&](const Post& other) { return other.busy && overlap(other.ids, ids); }))
        continue;
      for (Post& other : posts_) other.retired = overlap(other.ids, ids);
      lock.unlock();
      changed_.notify_all();
      posts_.remove_if([](const Post& other) { return other.retired; });
      post = posts_.emplace(posts_.end(), ids, context_);
      post->thread = std::jthread([this, &own = *post] { work(own); });
    }
    post->host_bytes = std::max(post->host_bytes, executable->plan->fixed_host_bytes());
  }
  int64_t spare = context_.hardware.host().limit_bytes;
  for (const Post& post : posts_) spare -= post.host_bytes;
  context_.store.set_limit(spare);
}

void Scheduler::work(Post& post) {
  const Replica::Take take = [&](const auto& suits) -> std::optional<Assignment> {
    const std::scoped_lock lock(mutex_);
    const auto own = offer_.executables.find(post.ids);
    if (own == offer_.executables.end()) return std::nullopt;
    Assignment assignment{offer_.task, own->second};
    if (!suits(assignment)) return std::nullopt;
    offer_ = {};
    return assignment;
  };
  std::unique_lock lock(mutex_);
  for (;; post.busy = false) {
    changed_.wait(lock, [&] { return post.retired || offer_.executables.contains(post.ids); });
    if (post.retired) return;
    post.busy = true;
    lock.unlock();
    try {
      post.replica.work(take);
    } catch (...) {
      lock.lock();
      if (!fault_ && !post.retired) fault_ = std::current_exception();
      return;
    }
    lock.lock();
  }
}

}  // namespace tandem
