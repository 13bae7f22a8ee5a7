#include "cluster/worker_registry.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cluster/valkey_queue.h"

namespace tandem {
namespace {

constexpr double kSecondsBetweenShowings = 0.1;
/// Every worker that is there has been heard by then.
constexpr double kSecondsToHearAll = 3;
/// Time for a machine to restart.
constexpr double kSecondsToComeBack = 600;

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
  worker.silence = {};
  has_changed_ = true;
}

void WorkerRegistry::remove(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  remove_if([&](const std::string& other, const Worker&) { return other == id; }, "has left");
}

void WorkerRegistry::lose_all(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  remove_if([](const std::string&, const Worker&) { return true; }, "is out of reach");
  show(reason);
  has_changed_ = true;
}

void WorkerRegistry::refresh() {
  const std::scoped_lock lock(mutex_);
  remove_if([](const std::string&, const Worker& worker) { return worker.silence.seconds() > kLeaseSeconds; },
            "has fallen silent");
  std::erase_if(departures_, [](const auto& entry) { return entry.second.seconds() > kSecondsToComeBack; });
  if (!has_changed_ || since_shown_.seconds() < kSecondsBetweenShowings) return;
  has_changed_ = false;
  since_shown_ = {};
  show(workers_.empty() ? "No worker has joined." : "");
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

void WorkerRegistry::show(const std::string& trouble) {
  const EngineStatus before = status_store_.read();
  EngineStatus all{.error = trouble, .restarts = restarts_};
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
    for (const auto& [order, drawing] : own.running_images) {
      const auto known = numbers_.find({id, order});
      const int number = numbers[{id, order}] = known == numbers_.end() ? next_number_++ : known->second;
      RunningImage& shown = all.running_images[number] = drawing;
      for (int& device : shown.devices) device = devices[device];
      if (before.running_images.contains(number)) shown.watch = before.running_images.at(number).watch;
    }
  }
  numbers_ = std::move(numbers);

  const std::vector<std::string> order = roomiest_first();
  const EngineStatus* lead = order.empty() ? nullptr : &workers_.at(order.front()).status;
  status_store_.change([&](EngineStatus& status) {
    all.mode = status.mode;
    all.plan = lead != nullptr && std::exchange(plan_, lead->plan) != lead->plan ? plan_ : status.plan;
    status = all;
  });
  for (const auto& [number, drawing] : all.running_images) {
    if (!before.running_images.contains(number) || before.running_images.at(number).done != drawing.done)
      status_store_.note_steps(number, drawing.done, drawing.preview);
  }
}

std::vector<std::string> WorkerRegistry::roomiest_first() const {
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
  return roomiest_first();
}

std::optional<std::string> WorkerRegistry::name_of(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  return workers_.contains(id) ? std::optional(workers_.at(id).name) : std::nullopt;
}

bool WorkerRegistry::is_only(const std::set<std::string>& ids) const {
  const std::scoped_lock lock(mutex_);
  if (workers_.empty() || since_start_.seconds() < kSecondsToHearAll) return false;
  return std::ranges::all_of(workers_, [&](const auto& entry) {
    return ids.contains(entry.first) || entry.second.status.state == EngineState::Failed;
  });
}

bool WorkerRegistry::misses_someone() const {
  const std::scoped_lock lock(mutex_);
  return !departures_.empty();
}

void WorkerRegistry::expect_others() {
  const std::scoped_lock lock(mutex_);
  departures_[""] = {};
}

}  // namespace tandem
