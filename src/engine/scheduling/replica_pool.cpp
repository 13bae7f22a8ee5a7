#include "engine/scheduling/replica_pool.h"

#include <algorithm>

#include "base/error.h"

namespace tandem {
namespace {

bool overlap(const std::vector<int>& a, const std::vector<int>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// Whether faster groups would finish all the images that are left before this group had finished one. At worst each
/// of them has only just begun an image. The fastest group never declines, so no image is stranded.
bool better_left_to_others(const GroupPlan& group, const PreparedImage& image) {
  double images = image.images_left;
  double speed = 0;
  for (const GroupPlan& other : image.candidates) {
    if (other.images_per_second() <= group.images_per_second()) continue;
    images += 1;
    speed += other.images_per_second();
  }
  return images * group.images_per_second() < speed;
}

}  // namespace

void ReplicaPool::add(PreparedImage image) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back(std::move(image));
  dispatch();
}

ReplicaPool::Status ReplicaPool::status() {
  const std::scoped_lock lock(mutex_);
  dispatch();
  Status status{.waiting_images = static_cast<int>(waiting_.size()), .out_of_memory = out_of_memory_};
  for (const auto& thread : threads_) {
    if (thread->images == 0) continue;
    ++status.busy_replicas;
    status.busy_devices += static_cast<int>(thread->devices.size());
  }
  return status;
}

std::deque<PreparedImage> ReplicaPool::drain() {
  std::unique_lock lock(mutex_);
  is_draining_ = true;
  retire_if([](const ReplicaThread&) { return true; });
  const std::vector<std::shared_future<void>> exits = std::exchange(retiring_, {});
  lock.unlock();
  for (const std::shared_future<void>& exit : exits) exit.wait();
  lock.lock();
  is_draining_ = false;
  out_of_memory_ = nullptr;
  buffer_bytes_.clear();
  return std::exchange(waiting_, {});
}

std::exception_ptr ReplicaPool::fault() {
  const std::scoped_lock lock(mutex_);
  return fault_;
}

void ReplicaPool::dispatch() {
  if (out_of_memory_ || is_draining_) return;
  std::erase_if(waiting_, [](const PreparedImage& image) { return image.batch->has_failed(); });
  while (!waiting_.empty()) {
    PreparedImage& image = waiting_.front();
    const GroupPlan* group = choose_group(image);
    if (group == nullptr || !reserve_host_memory(image)) return;
    image.chosen = *group;
    ReplicaThread& thread = thread_for(group->plan().device_ids());
    ++thread.images;
    thread.executable = group->executable;
    thread.weights = image.task->weights;
    thread.assigned.push_back(std::move(image));
    waiting_.pop_front();
    ++round_robin_turn_;
    changed_.notify_all();
    on_change_();
  }
}

const GroupPlan* ReplicaPool::choose_group(const PreparedImage& image) {
  if (image.balance == Balance::RoundRobin) {
    const GroupPlan& group = image.candidates[round_robin_turn_ % image.candidates.size()];
    return has_room(group, image, /*must_be_loaded=*/false) ? &group : nullptr;
  }
  // An idle group is better than a free slot, and of idle groups the one that has the weights.
  const GroupPlan* best = nullptr;
  std::pair<int, bool> least_cost;
  for (const GroupPlan& group : image.candidates) {
    if (!has_room(group, image, /*must_be_loaded=*/false)) continue;
    if (image.balance == Balance::SoonestFinish && better_left_to_others(group, image)) continue;
    const auto thread = std::ranges::find(threads_, group.plan().device_ids(), &ReplicaThread::devices);
    const std::pair cost(thread == threads_.end() ? 0 : (*thread)->images,
                         !has_room(group, image, /*must_be_loaded=*/true));
    if (best != nullptr && cost >= least_cost) continue;
    best = &group;
    least_cost = cost;
  }
  return best;
}

bool ReplicaPool::has_room(const GroupPlan& group, const PreparedImage& image, bool must_be_loaded) const {
  const std::vector<int> devices = group.plan().device_ids();
  for (const auto& thread : threads_) {
    if (thread->executable == group.executable && thread->weights == image.task->weights)
      return thread->images < group.plan().slots;
    if (thread->images > 0 && overlap(thread->devices, devices)) return false;
  }
  return !must_be_loaded;
}

// The weight store gets what the groups' buffers leave of the host's limit. It cannot drop weights that a replica
// streams, so such replicas must end before the buffers may grow. So must all, if the buffers alone would pass the
// limit.
bool ReplicaPool::reserve_host_memory(const PreparedImage& image) {
  int64_t needed = 0;
  std::vector<int> devices;
  for (const GroupPlan& group : image.candidates) {
    const std::vector<int> ids = group.plan().device_ids();
    needed += buffer_bytes_[ids] = std::max(buffer_bytes_[ids], group.plan().fixed_host_bytes());
    devices.insert(devices.end(), ids.begin(), ids.end());
  }
  int64_t others = 0;
  for (const auto& thread : threads_) others += overlap(thread->devices, devices) ? 0 : buffer_bytes_[thread->devices];

  const auto streams_from_the_host = [](const auto& thread) {
    return std::ranges::count(thread->executable->plan->weight_groups, WeightTier::Host, &WeightGroup::source) > 0;
  };
  const bool is_over_the_limit = needed + others > hardware_.host().limit_bytes && !threads_.empty();
  if (is_over_the_limit ||
      (needed + others > reserved_bytes_ && std::ranges::any_of(threads_, streams_from_the_host))) {
    if (std::ranges::any_of(threads_, [](const auto& thread) { return thread->images > 0; })) return false;
    retire_if([](const ReplicaThread&) { return true; });
    if (is_over_the_limit) buffer_bytes_.clear();
    return reserve_host_memory(image);
  }
  reserved_bytes_ = needed + others;
  return true;
}

ReplicaPool::ReplicaThread& ReplicaPool::thread_for(const std::vector<int>& devices) {
  if (const auto known = std::ranges::find(threads_, devices, &ReplicaThread::devices); known != threads_.end())
    return **known;
  retire_if([&](const ReplicaThread& other) { return overlap(other.devices, devices); });
  ReplicaThread& thread = *threads_.emplace_back(std::make_shared<ReplicaThread>(devices));
  thread.exit = std::async(std::launch::async, [this, own = threads_.back(), earlier = retiring_]() mutable {
    for (const std::shared_future<void>& exit : std::exchange(earlier, {})) exit.wait();
    run(*std::exchange(own, nullptr));
  });
  return thread;
}

void ReplicaPool::retire_if(const std::function<bool(const ReplicaThread&)>& condition) {
  std::erase_if(retiring_, [](const auto& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  threads_.remove_if([&](const std::shared_ptr<ReplicaThread>& thread) {
    if (!condition(*thread)) return false;
    thread->is_retired = true;
    retiring_.push_back(std::move(thread->exit));
    return true;
  });
  changed_.notify_all();
}

void ReplicaPool::run(ReplicaThread& thread) {
  Replica replica(hardware_, *store_, on_overflow_);
  std::deque<PreparedImage> admitting;
  try {
    serve(thread, replica, admitting);
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    if (!fault_) fault_ = std::current_exception();
    replica.fail_all(std::current_exception());
    std::ranges::move(std::exchange(thread.assigned, {}), std::back_inserter(admitting));
    for (const PreparedImage& image : admitting) image.batch->fail(std::current_exception());
    retire_if([&](const ReplicaThread& other) { return &other == &thread; });
    on_change_();
  }
}

void ReplicaPool::serve(ReplicaThread& thread, Replica& replica, std::deque<PreparedImage>& admitting) {
  for (;;) {
    std::unique_lock lock(mutex_);
    thread.images = replica.occupied_slots() + static_cast<int>(thread.assigned.size());
    dispatch();
    changed_.wait(lock, [&] { return replica.has_work() || !thread.assigned.empty() || thread.is_retired; });
    admitting = std::exchange(thread.assigned, {});
    if (!admitting.empty()) store_->set_limit(hardware_.host().limit_bytes - reserved_bytes_);
    lock.unlock();
    if (admitting.empty() && !replica.has_work()) return;

    for (; !admitting.empty(); admitting.pop_front()) {
      try {
        replica.admit(admitting.front());
      } catch (const MemoryError&) {
        lock.lock();
        out_of_memory_ = std::current_exception();
        std::ranges::move(admitting.rbegin(), admitting.rend(), std::front_inserter(waiting_));
        admitting.clear();
        on_change_();
        break;
      } catch (const InputError&) {
        admitting.front().batch->fail(std::current_exception());
      } catch (const Cancelled&) {
        continue;  // Its batch has failed already.
      }
    }
    if (lock) continue;
    if (replica.occupied_slots() > 0) {
      replica.step();
    } else {
      replica.deliver();
    }
  }
}

}  // namespace tandem
