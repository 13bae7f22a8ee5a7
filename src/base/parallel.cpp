#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/shape.h"

namespace tandem {
namespace {

/// Fewer threads would saturate memory bandwidth for reads, but merging LoRAs is compute-bound.
constexpr int64_t kMaxThreads = 16;

struct Loop {
  int64_t count;
  int64_t grain;
  const std::function<void(int64_t, int64_t)>& body;
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
  int helpers = 0;  // Under the pool's mutex.

  void work() {
    try {
      for (int64_t begin = 0; (begin = next.fetch_add(grain)) < count;) body(begin, std::min(begin + grain, count));
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
      next = count;
    }
  }
};

/// Loading a model runs hundreds of loops of a millisecond or two, so threads are kept, and their buffers with them.
class Pool {
 public:
  void run(Loop& loop, int64_t helpers) {
    std::unique_lock lock(mutex_);
    for (; threads_ < helpers; ++threads_) std::thread(&Pool::help, this).detach();
    invitations_.insert(invitations_.end(), helpers, &loop);
    lock.unlock();
    invited_.notify_all();
    loop.work();
    lock.lock();
    std::erase(invitations_, &loop);
    left_.wait(lock, [&] { return loop.helpers == 0; });
  }

 private:
  [[noreturn]] void help() {
    for (std::unique_lock lock(mutex_);;) {
      invited_.wait(lock, [&] { return !invitations_.empty(); });
      Loop& loop = *invitations_.front();
      invitations_.pop_front();
      ++loop.helpers;
      lock.unlock();
      loop.work();
      lock.lock();
      if (--loop.helpers == 0) left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable invited_;
  std::condition_variable left_;
  std::deque<Loop*> invitations_;
  int64_t threads_ = 0;
};

}  // namespace

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  // Never destroyed: its threads sleep in it until the process ends.
  static Pool& pool = *new Pool;
  static const int64_t most_threads = std::min<int64_t>(kMaxThreads, std::thread::hardware_concurrency());
  Loop loop{count, grain, body};
  if (const int64_t threads = std::min(most_threads, ceil_div(count, grain)); threads > 1) {
    pool.run(loop, threads - 1);
  } else {
    loop.work();
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace tandem
