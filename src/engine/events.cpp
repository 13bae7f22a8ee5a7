#include "engine/events.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tandem {
namespace {

constexpr size_t kMaxPictures = 8;
constexpr size_t kMaxNews = 256;

}  // namespace

std::optional<int> ended_by(const EngineEvent& news) {
  if (const auto* picture = std::get_if<ImageResult>(&news)) return picture->index;
  if (const auto* failure = std::get_if<ImageError>(&news)) return failure->index;
  return std::nullopt;
}

void Observer::tell(EngineEvent news) {
  if (const auto* start = std::get_if<ImageStarted>(&news)) return on_start(*start);
  if (const auto* steps = std::get_if<ImageProgress>(&news)) return on_steps(*steps);
  if (const auto* failure = std::get_if<ImageError>(&news)) return on_failure(*failure);
  on_picture(std::get<ImageResult>(std::move(news)));
}

void EventQueue::post(EngineEvent news) {
  const auto is_picture = [](const EngineEvent& each) { return std::holds_alternative<ImageResult>(each); };
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    const bool has_room = !is_picture(news) || std::cmp_less(std::ranges::count_if(news_, is_picture), kMaxPictures);
    return stopped_ || (has_room && news_.size() < kMaxNews);
  });
  news_.push_back(std::move(news));
  changed_.notify_all();
}

std::optional<EngineEvent> EventQueue::collect(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] { return !news_.empty() || senders_ == 0; });
  if (news_.empty()) return std::nullopt;
  EngineEvent news = std::move(news_.front());
  news_.pop_front();
  if (const auto index = ended_by(news)) cancelled_.erase(*index);
  changed_.notify_all();
  return news;
}

void EventQueue::cancel(int index) {
  const std::scoped_lock lock(mutex_);
  cancelled_.insert(index);
}

bool EventQueue::is_cancelled(int index) {
  const std::scoped_lock lock(mutex_);
  return cancelled_.contains(index);
}

void EventQueue::expect_senders(int count) {
  const std::scoped_lock lock(mutex_);
  senders_ = count;
}

void EventQueue::sign_off() {
  const std::scoped_lock lock(mutex_);
  --senders_;
  changed_.notify_all();
}

bool EventQueue::finished() {
  const std::scoped_lock lock(mutex_);
  return senders_ == 0 && news_.empty();
}

void EventQueue::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

void EventQueue::check() const {
  if (stopped_) throw Cancelled();
}

}  // namespace tandem
