#include "cluster/worker_queue.h"

#include <algorithm>

#include "base/log.h"

namespace tandem {
namespace {

/// After this long a refused order is tried again, since a missing file may have been added.
constexpr double kRefusalSeconds = 30;
/// With this many unsent reports the network is the bottleneck, so the worker takes no more orders.
constexpr size_t kMaxUnsent = 4;

}  // namespace

// Prefetching one order keeps the devices busy, but is done only when the server has a backlog. With a short queue, the
// order would wait here while another worker idles.
bool WorkerQueue::has_room() const {
  if (reports_.size() >= kMaxUnsent) return false;
  if (std::ranges::any_of(held_, [](const auto& entry) { return !entry.second.started || entry.second.run_alone; }))
    return false;
  const EngineStatus status = status_store_.read();
  const auto is_free = [&](const auto& entry) { return entry.second.available && !status.image_on(entry.first); };
  return status.can_serve() && (backlog_ > 0 || std::ranges::any_of(status.devices, is_free));
}

void WorkerQueue::note_change() {
  ++revision_;
  changed_.notify_all();
}

void WorkerQueue::report(const std::string& id, std::string_view type, Message message) {
  message.head.update({{"type", type}, {"order", id}});
  // A withdrawn order is reported only if its image was made.
  if (held_.erase(id) > 0 || type == "picture") reports_.push_back(std::make_shared<Message>(std::move(message)));
  note_change();
}

bool WorkerQueue::wait_for_room(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return has_room(); });
}

std::set<std::string> WorkerQueue::refused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(refused_, [](const auto& entry) { return entry.second.seconds() > kRefusalSeconds; });
  std::set<std::string> ids;
  for (const auto& [id, watch] : refused_) ids.insert(id);
  return ids;
}

void WorkerQueue::hold(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  held_[id] = {};
}

void WorkerQueue::offer(LeasedImage leased) {
  const std::scoped_lock lock(mutex_);
  if (!held_.contains(leased.lease.id)) return;
  held_[leased.lease.id].run_alone = leased.lease.run_alone;
  offer_ = std::move(leased);
  note_change();
}

void WorkerQueue::refuse(const std::string& id, const ApiError& error) {
  log::info("An image is left to other workers: {}", error.what());
  const std::scoped_lock lock(mutex_);
  refused_[id] = {};
  report(id, "refusal", {{{"error", to_json(error)}}});
}

void WorkerQueue::set_backlog(int images) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(backlog_, images) != images) note_change();
}

std::shared_ptr<const Message> WorkerQueue::next_report(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return !reports_.empty(); }) ? reports_.front() : nullptr;
}

void WorkerQueue::sent() {
  const std::scoped_lock lock(mutex_);
  reports_.pop_front();
  changed_.notify_all();
}

std::vector<std::string> WorkerQueue::held() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> ids;
  for (const auto& [id, held] : held_) ids.push_back(id);
  return ids;
}

void WorkerQueue::drop(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  held_.erase(id);
  if (offer_ && offer_->lease.id == id) offer_.reset();
  note_change();
}

void WorkerQueue::return_offer() {
  const std::scoped_lock lock(mutex_);
  if (offer_) report(std::exchange(offer_, std::nullopt)->lease.id, "return", {Json::object()});
}

std::optional<LeasedImage> WorkerQueue::claim(bool idle) {
  const std::scoped_lock lock(mutex_);
  return offer_ && (idle || !offer_->lease.run_alone) ? std::exchange(offer_, std::nullopt) : std::nullopt;
}

void WorkerQueue::begin(const Lease& lease) {
  const std::scoped_lock lock(mutex_);
  if (held_.contains(lease.id)) held_[lease.id].started = true;
  note_change();
}

void WorkerQueue::complete(const Lease& lease, std::string_view content, Json details) {
  log::info("Made image {} of job {}.", lease.position, lease.job);
  const std::scoped_lock lock(mutex_);
  report(lease.id, "picture",
         {{{"job", lease.job}, {"position", lease.position}, {"details", std::move(details)}}, {std::string(content)}});
}

void WorkerQueue::fail(const Lease& lease, const ApiError& error) {
  if (error.code != ErrorCode::NoFace && error.code != ErrorCode::Cancelled) return refuse(lease.id, error);
  const std::scoped_lock lock(mutex_);
  report(lease.id, "failure", {{{"error", to_json(error)}}});
}

void WorkerQueue::report_crash(const Lease& lease, std::string_view how) {
  const std::scoped_lock lock(mutex_);
  report(lease.id, "crash", {{{"how", how}}});
}

bool WorkerQueue::is_wanted(const Lease& lease) {
  const std::scoped_lock lock(mutex_);
  return held_.contains(lease.id);
}

int WorkerQueue::waiting() {
  const std::scoped_lock lock(mutex_);
  return backlog_ + (offer_ ? 1 : 0);
}

}  // namespace tandem
