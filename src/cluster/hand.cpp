#include "cluster/hand.h"

#include <algorithm>

#include "base/log.h"

namespace tandem {
namespace {

/// Then it looks again, since a file may have come meanwhile.
constexpr double kRefusalSeconds = 30;
/// Past this, the network is slower than the devices.
constexpr size_t kMostUnsent = 4;

}  // namespace

// One image beyond those that it is making keeps a device busy, but only a long queue has one to spare: in a short one,
// it would wait here while another worker idles.
bool Hand::has_room() const {
  if (reports_.size() >= kMostUnsent) return false;
  if (std::ranges::any_of(held_, [](const auto& entry) { return !entry.second.started || entry.second.suspect; }))
    return false;
  const EngineStatus status = board_.read();
  const auto is_free = [&](const auto& entry) { return entry.second.available && !status.drawing_on(entry.first); };
  return status.can_serve() && (backlog_ > 0 || std::ranges::any_of(status.devices, is_free));
}

void Hand::note_change() {
  ++revision_;
  changed_.notify_all();
}

void Hand::report(const std::string& id, std::string_view type, Message message) {
  message.head.update({{"type", type}, {"order", id}});
  // An order that was withdrawn is of no interest, unless its picture came of it.
  if (held_.erase(id) > 0 || type == "picture") reports_.push_back(std::make_shared<Message>(std::move(message)));
  note_change();
}

bool Hand::wait_for_room(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return has_room(); });
}

std::set<std::string> Hand::refused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(refused_, [](const auto& entry) { return entry.second.seconds() > kRefusalSeconds; });
  std::set<std::string> ids;
  for (const auto& [id, watch] : refused_) ids.insert(id);
  return ids;
}

void Hand::hold(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  held_[id] = {};
}

void Hand::offer(Claim claim) {
  const std::scoped_lock lock(mutex_);
  if (!held_.contains(claim.ticket.id)) return;
  held_[claim.ticket.id].suspect = claim.ticket.suspect;
  offer_ = std::move(claim);
  note_change();
}

void Hand::refuse(const std::string& id, const Fault& fault) {
  log::info("An image is left to other workers: {}", fault.what());
  const std::scoped_lock lock(mutex_);
  refused_[id] = {};
  report(id, "refusal", {{{"error", to_json(fault)}}});
}

void Hand::set_backlog(int images) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(backlog_, images) != images) note_change();
}

std::shared_ptr<const Message> Hand::next_report(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return !reports_.empty(); }) ? reports_.front() : nullptr;
}

void Hand::sent() {
  const std::scoped_lock lock(mutex_);
  reports_.pop_front();
  changed_.notify_all();
}

std::vector<std::string> Hand::held() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> ids;
  for (const auto& [id, held] : held_) ids.push_back(id);
  return ids;
}

void Hand::drop(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  held_.erase(id);
  if (offer_ && offer_->ticket.id == id) offer_.reset();
  note_change();
}

void Hand::return_offer() {
  const std::scoped_lock lock(mutex_);
  if (offer_) report(std::exchange(offer_, std::nullopt)->ticket.id, "return", {Json::object()});
}

std::optional<Claim> Hand::claim(bool idle) {
  const std::scoped_lock lock(mutex_);
  return offer_ && (idle || !offer_->ticket.suspect) ? std::exchange(offer_, std::nullopt) : std::nullopt;
}

void Hand::begin(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  if (held_.contains(ticket.id)) held_[ticket.id].started = true;
  note_change();
}

void Hand::complete(const Ticket& ticket, std::string_view content, Json details) {
  log::info("Made image {} of job {}.", ticket.position, ticket.job);
  const std::scoped_lock lock(mutex_);
  report(
      ticket.id, "picture",
      {{{"job", ticket.job}, {"position", ticket.position}, {"details", std::move(details)}}, {std::string(content)}});
}

void Hand::fail(const Ticket& ticket, const Fault& fault) {
  if (fault.code != Code::NoFace && fault.code != Code::Cancelled) return refuse(ticket.id, fault);
  const std::scoped_lock lock(mutex_);
  report(ticket.id, "failure", {{{"error", to_json(fault)}}});
}

void Hand::report_crash(const Ticket& ticket, std::string_view how) {
  const std::scoped_lock lock(mutex_);
  report(ticket.id, "crash", {{{"how", how}}});
}

bool Hand::is_wanted(const Ticket& ticket) {
  const std::scoped_lock lock(mutex_);
  return held_.contains(ticket.id);
}

int Hand::waiting() {
  const std::scoped_lock lock(mutex_);
  return backlog_ + (offer_ ? 1 : 0);
}

}  // namespace tandem
