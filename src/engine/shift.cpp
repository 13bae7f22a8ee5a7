#include "engine/shift.h"

#include <thread>

namespace tandem {

void run_shift(int count, const std::function<void(int)>& task, EventQueue& events, Observer& observer,
               Progress totals) {
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
      events.stop();
    }
  };

  events.expect_senders(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      guarded([&] { task(i); });
      events.sign_off();
    });
  }
  // It goes on after a failure, so that no finished picture is lost.
  while (!events.finished()) {
    if (auto news = events.collect(std::chrono::milliseconds(50))) guarded([&] { observer.tell(std::move(*news)); });
    totals.loaded_bytes = std::min<int64_t>(events.loaded_bytes, totals.bytes_to_load);
    totals.steps_done = events.steps_done;
    guarded([&] { observer.on_progress(totals); });
  }
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tandem
