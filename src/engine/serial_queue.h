// A thread that runs the functions posted to it, one at a time and in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace tandem {

class SerialQueue {
 public:
  explicit SerialQueue(int capacity = 0) : capacity_(capacity) {}
  SerialQueue(const SerialQueue&) = delete;
  SerialQueue& operator=(const SerialQueue&) = delete;
  /// Runs what is still queued.
  ~SerialQueue();

  /// From any thread. `work` must not throw. It blocks while `cost` would take the queue past its capacity.
  void post(std::function<void()> work, int cost = 0);

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<std::function<void()>, int>> queue_;
  int capacity_;
  bool closing_ = false;
  std::thread thread_{&SerialQueue::run, this};
};

}  // namespace tandem
