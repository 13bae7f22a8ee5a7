#include "engine/serial_queue.h"

namespace tandem {

SerialQueue::~SerialQueue() {
  post([this] { closing_ = true; });
  thread_.join();
}

void SerialQueue::post(std::function<void()> work, int cost) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return cost <= capacity_; });
  capacity_ -= cost;
  queue_.emplace_back(std::move(work), cost);
  changed_.notify_all();
}

void SerialQueue::run() {
  std::unique_lock lock(mutex_);
  while (!closing_ || !queue_.empty()) {
    changed_.wait(lock, [&] { return !queue_.empty(); });
    auto [work, cost] = std::move(queue_.front());
    queue_.pop_front();
    capacity_ += cost;
    changed_.notify_all();
    lock.unlock();
    work();
    work = nullptr;  // What it captured may post as it is destroyed.
    lock.lock();
  }
}

}  // namespace tandem
