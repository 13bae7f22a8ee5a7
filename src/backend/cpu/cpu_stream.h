// A stream of the CPU: a thread that runs tasks in order.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace tandem::cpu {

class CpuStream {
 public:
  /// The parallel loops in its tasks use `threads` threads.
  explicit CpuStream(int threads);
  /// Finishes what is queued.
  ~CpuStream();

  /// Blocks while the queue is full. As on a GPU, a failure is sticky: later tasks are dropped.
  void push(std::function<void()> task);
  /// The future is ready once every task queued so far has run. It holds the stream's failure, if there was one.
  std::shared_future<void> record_event();

 private:
  void enqueue(std::function<void()> task);
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;  // An empty task ends the thread.
  std::exception_ptr failure_;               // Touched only by the thread.
  std::thread thread_;
};

}  // namespace tandem::cpu
