#include "jobs/event_log.h"

#include "base/bytes.h"

namespace tandem {
namespace {

constexpr size_t kMaxEvents = 512;
constexpr int64_t kMaxBytes = 16 * kMiB;

}  // namespace

void EventLog::publish(std::string name, std::string data) {
  const std::scoped_lock lock(mutex_);
  bytes_ += std::ssize(data);
  events_.push_back(std::make_shared<const Event>(std::move(name), std::move(data)));
  ++published_;
  for (; events_.size() > kMaxEvents || bytes_ > kMaxBytes; events_.pop_front())
    bytes_ -= std::ssize(events_.front()->data);
  changed_.notify_all();
}

EventLog::Events EventLog::read(int64_t& position, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return position < published_; });
  const int64_t unread = published_ - position;
  position = published_;
  if (unread > std::ssize(events_)) return {std::make_shared<const Event>("resync", "{}")};
  return {events_.end() - unread, events_.end()};
}

}  // namespace tandem
