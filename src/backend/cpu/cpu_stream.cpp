#include "backend/cpu/cpu_stream.h"

#include "backend/cpu/openmp.h"

namespace tandem::cpu {
namespace {

constexpr size_t kMaxQueued = 1024;

}  // namespace

CpuStream::CpuStream(int threads)
    : thread_([this, threads] {
        set_thread_count(threads);
        serve();
      }) {}

CpuStream::~CpuStream() {
  enqueue({});
  thread_.join();
}

void CpuStream::push(std::function<void()> task) {
  enqueue([this, task = std::move(task)] {
    try {
      if (!failure_) task();
    } catch (...) {
      failure_ = std::current_exception();
    }
  });
}

std::shared_future<void> CpuStream::record_event() {
  const auto reached = std::make_shared<std::promise<void>>();
  std::shared_future<void> future = reached->get_future();
  enqueue([this, reached] { failure_ ? reached->set_exception(failure_) : reached->set_value(); });
  return future;
}

void CpuStream::enqueue(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return tasks_.size() < kMaxQueued; });
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

void CpuStream::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !tasks_.empty(); });
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    changed_.notify_all();
    lock.unlock();
    if (!task) return;
    task();
  }
}

}  // namespace tandem::cpu
