#include "cluster/worker_registry.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cluster/valkey_queue.h"

namespace tandem {
namespace {

constexpr double kPublishIntervalSeconds = 0.1;
/// This long after the server starts, every live worker has sent a heartbeat.
constexpr double kStartupGraceSeconds = 3;
/// How long a worker that left is expected back: enough for a machine to restart.
constexpr double kRejoinSeconds = 600;

int64_t memory_of(const EngineStatus& status) {
  int64_t bytes = 0;
  for (const auto& [id, device] : status.devices) bytes += device.available ? device.info.value("limit_bytes", 0L) : 0;
  return bytes;
}

}  // namespace

void WorkerRegistry::on_message(const std::string& id, const std::string& name, EngineStatus status) {
  const std::scoped_lock lock(mutex_);
  if (!workers_.contains(id)) {
    std::string unique = name;
    const auto has_it = [&](const auto& other) { return other.second.name == unique; };
    for (int number = 2; std::ranges::any_of(workers_, has_it); ++number) unique = formatted("{} ({})", name, number);
    workers_[id] = {unique, status};
    departures_.erase(unique);
    log::info("Worker {} has joined.", quote(unique));
  }
  Worker& worker = workers_.at(id);
  restarts_ += status.restarts - worker.status.restarts;
  worker.status = std::move(status);
  worker.since_heartbeat = {};
  has_changed_ = true;
}

void WorkerRegistry::remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  remove_if([&](const std::string& other, const Worker&) { return other == id; }, "has left");
}

void WorkerRegistry::remove_all(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  remove_if([](const std::string&, const Worker&) { return true; }, "is out of reach");
  publish(reason);
  has_changed_ = true;
}

void WorkerRegistry::refresh() {
  const std::scoped_lock lock(mutex_);
  remove_if([](const std::string&, const Worker& worker) { return worker.since_heartbeat.seconds() > kLeaseSeconds; },
            "has fallen silent");
  std::erase_if(departures_, [](const auto& entry) { return entry.second.seconds() > kRejoinSeconds; });
  if (!has_changed_ || since_published_.seconds() < kPublishIntervalSeconds) return;
  has_changed_ = false;
  since_published_ = {};
  publish(workers_.empty() ? "No worker has joined." : "");
}

void WorkerRegistry::remove_if(const std::function<bool(const std::string&, const Worker&)>& has_left,
                               std::string_view how) {
  std::erase_if(workers_, [&](const auto& entry) {
    if (!has_left(entry.first, entry.second)) return false;
    log::info("Worker {} {}.", quote(entry.second.name), how);
    departures_[entry.second.name] = {};
    return has_changed_ = true;
  });
}

void WorkerRegistry::publish(const std::string& error) {
  const EngineStatus before = status_store_.read();
  EngineStatus all{.error = error, .restarts = restarts_};
  decltype(numbers_) numbers;
  for (const auto& [id, worker] : workers_) {
    const EngineStatus& own = worker.status;
    all.workers.push_back({worker.name, own.state, own.error});
    if (own.can_serve() && all.state != EngineState::Ready) all.state = own.state;
    std::map<int, int> devices;
    for (const auto& [device, state] : own.devices) {
      devices[device] = static_cast<int>(all.devices.size());
      (all.devices[devices[device]] = state).info["worker"] = worker.name;
    }
    for (const auto& [order, image] : own.running_images) {
      const auto known = numbers_.find({id, order});
      const int number = numbers[{id, order}] = known == numbers_.end() ? next_number_++ : known->second;
      RunningImage& published = all.running_images[number] = image;
      for (int& device : published.devices) device = devices[device];
      if (before.running_images.contains(number)) published.watch = before.running_images.at(number).watch;
    }
  }
  numbers_ = std::move(numbers);

  const std::vector<std::string> order = by_memory_descending();
  const EngineStatus* lead = order.empty() ? nullptr : &workers_.at(order.front()).status;
  status_store_.change([&](EngineStatus& status) {
    all.mode = status.mode;
    all.plan = lead != nullptr && std::exchange(plan_, lead->plan) != lead->plan ? plan_ : status.plan;
    status = all;
  });
  for (const auto& [number, image] : all.running_images) {
    if (!before.running_images.contains(number) || before.running_images.at(number).done != image.done)
      status_store_.note_steps(number, image.done, image.preview);
  }
}

std::vector<std::string> WorkerRegistry::by_memory_descending() const {
  std::vector<std::pair<int64_t, std::string>> sizes;
  for (const auto& [id, worker] : workers_) {
    if (worker.status.can_serve()) sizes.emplace_back(-memory_of(worker.status), id);
  }
  std::ranges::sort(sizes);
  std::vector<std::string> ids;
  for (auto& [size, id] : sizes) ids.push_back(std::move(id));
  return ids;
}

std::vector<std::string> WorkerRegistry::serving() const {
  const std::scoped_lock lock(mutex_);
  return by_memory_descending();
}

std::optional<std::string> WorkerRegistry::name_of(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  return workers_.contains(id) ? std::optional(workers_.at(id).name) : std::nullopt;
}

bool WorkerRegistry::all_live_workers_in(const std::set<std::string>& ids) const {
  const std::scoped_lock lock(mutex_);
  if (workers_.empty() || since_start_.seconds() < kStartupGraceSeconds) return false;
  return std::ranges::all_of(workers_, [&](const auto& entry) {
    return ids.contains(entry.first) || entry.second.status.state == EngineState::Failed;
  });
}

bool WorkerRegistry::has_recent_departure() const {
  const std::scoped_lock lock(mutex_);
  return !departures_.empty();
}

void WorkerRegistry::assume_recent_departure() {
  const std::scoped_lock lock(mutex_);
  departures_[""] = {};
}

}  // namespace tandem
