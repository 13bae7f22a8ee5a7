#include "engine/dispatcher.h"

namespace tandem {

Dispatcher::Dispatcher(int first, int end, std::vector<double> speeds, Balance balance)
    : speeds_(std::move(speeds)), balance_(balance), own_(speeds_.size()) {
  for (int image = first; image < end; ++image) {
    const size_t turn = image - first;
    (balance == Balance::RoundRobin || turn < own_.size() ? own_[turn % own_.size()] : common_).push_back(image);
  }
}

std::optional<int> Dispatcher::take(int group, const std::function<bool(int)>& suits) {
  const std::scoped_lock lock(mutex_);
  std::deque<int>& queue = own_[group].empty() && !better_left_to_others(group) ? common_ : own_[group];
  if (queue.empty() || !suits(queue.front())) return std::nullopt;
  const int image = queue.front();
  queue.pop_front();
  return image;
}

// At worst each faster group has only just begun an image. The fastest never declines, so no image is stranded.
bool Dispatcher::better_left_to_others(int group) const {
  auto images = static_cast<double>(common_.size());
  double speed = 0;
  for (const double other : speeds_) {
    if (other <= speeds_[group]) continue;
    images += 1;
    speed += other;
  }
  return balance_ == Balance::SoonestFinish && images * speeds_[group] < speed;
}

}  // namespace tandem
