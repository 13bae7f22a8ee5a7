#include "engine/events.h"

#include "base/error.h"

namespace tandem {
namespace {

constexpr size_t kMostWaiting = 8;

}  // namespace

void Mailbox::post(Picture picture) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return pictures_.size() < kMostWaiting || stopped_; });
  pictures_.push_back(std::move(picture));
  changed_.notify_all();
}

std::optional<Picture> Mailbox::collect(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return !pictures_.empty() || senders_ == 0; });
  if (pictures_.empty()) return std::nullopt;
  Picture picture = std::move(pictures_.front());
  pictures_.pop_front();
  changed_.notify_all();
  return picture;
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
  return senders_ == 0 && pictures_.empty();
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
