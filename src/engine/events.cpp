#include "engine/events.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tandem {
namespace {

constexpr size_t kMostPictures = 8;
constexpr size_t kMostNews = 256;

}  // namespace

std::optional<int> ended_by(const News& news) {
  if (const auto* picture = std::get_if<Picture>(&news)) return picture->index;
  if (const auto* failure = std::get_if<Failure>(&news)) return failure->index;
  return std::nullopt;
}

void Observer::tell(News news) {
  if (const auto* start = std::get_if<Start>(&news)) return on_start(*start);
  if (const auto* steps = std::get_if<Steps>(&news)) return on_steps(*steps);
  if (const auto* failure = std::get_if<Failure>(&news)) return on_failure(*failure);
  on_picture(std::get<Picture>(std::move(news)));
}

void Mailbox::post(News news) {
  const auto is_picture = [](const News& each) { return std::holds_alternative<Picture>(each); };
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    const bool has_room = !is_picture(news) || std::cmp_less(std::ranges::count_if(news_, is_picture), kMostPictures);
    return stopped_ || (has_room && news_.size() < kMostNews);
  });
  news_.push_back(std::move(news));
  changed_.notify_all();
}

std::optional<News> Mailbox::collect(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return !news_.empty() || senders_ == 0; });
  if (news_.empty()) return std::nullopt;
  News news = std::move(news_.front());
  news_.pop_front();
  if (const auto index = ended_by(news)) cancelled_.erase(*index);
  changed_.notify_all();
  return news;
}

void Mailbox::cancel(int index) {
  const std::scoped_lock lock(mutex_);
  cancelled_.insert(index);
}

bool Mailbox::is_cancelled(int index) {
  const std::scoped_lock lock(mutex_);
  return cancelled_.contains(index);
}

void Mailbox::expect_senders(int count) {
  const std::scoped_lock lock(mutex_);
  senders_ = count;
}

void Mailbox::sign_off() {
  const std::scoped_lock lock(mutex_);
  --senders_;
  changed_.notify_all();
}

bool Mailbox::finished() {
  const std::scoped_lock lock(mutex_);
  return senders_ == 0 && news_.empty();
}

void Mailbox::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

void Mailbox::check() const {
  if (stopped_) throw Cancelled();
}

}  // namespace tandem
