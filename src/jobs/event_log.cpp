#include "jobs/event_log.h"

#include "base/bytes.h"

namespace tandem {
namespace {

constexpr size_t kMaxEvents = 512;
constexpr int64_t kMaxBytes = 16 * kMiB;
/// A reader that stalls holds little more than this.
constexpr int64_t kBytesAtOnce = 32 * kKiB;

}  // namespace

int64_t EventLog::Entry::bytes() const {
  int64_t sum = for_others ? std::ssize(*for_others) : 0;
  for (const auto& [key, data] : by_key) sum += std::ssize(data);
  return sum;
}

void EventLog::publish(const std::string& key, std::string name, std::string data) {
  Entry entry{std::move(name)};
  entry.by_key[key] = std::move(data);
  append(std::move(entry));
}

void EventLog::publish_to_all(std::string name, std::string data, std::map<std::string, std::string> by_key) {
  append({std::move(name), std::move(by_key), std::move(data)});
}

void EventLog::append(Entry entry) {
  const std::scoped_lock lock(mutex_);
  bytes_ += entries_.emplace_back(std::move(entry)).bytes();
  ++published_;
  for (; entries_.size() > kMaxEvents || bytes_ > kMaxBytes; entries_.pop_front()) bytes_ -= entries_.front().bytes();
  changed_.notify_all();
}

int64_t EventLog::end() {
  const std::scoped_lock lock(mutex_);
  return published_;
}

EventLog::Events EventLog::read(const std::string& key, int64_t& position, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return position < published_; });
  if (published_ - position > std::ssize(entries_)) {
    position = published_;
    return {{"resync", "{}"}};
  }
  Events events;
  for (int64_t bytes = 0; position < published_ && bytes < kBytesAtOnce; ++position) {
    const Entry& entry = *(entries_.end() - (published_ - position));
    const auto own = entry.by_key.find(key);
    if (own == entry.by_key.end() && !entry.for_others) continue;
    events.push_back({entry.name, own != entry.by_key.end() ? own->second : *entry.for_others});
    bytes += std::ssize(events.back().data);
  }
  return events;
}

}  // namespace tandem
