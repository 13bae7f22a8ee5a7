#include "engine/shift.h"

#include <thread>

namespace tandem {

void run_shift(int count, const std::function<void(int)>& task, Mailbox& mailbox, Observer& observer, Progress totals) {
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
      mailbox.stop();
    }
  };

  mailbox.expect_senders(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      guarded([&] { task(i); });
      mailbox.sign_off();
    });
  }
  // It goes on after a failure, so that no finished picture is lost.
  while (!mailbox.finished()) {
    if (auto news = mailbox.collect(std::chrono::milliseconds(50))) guarded([&] { observer.tell(std::move(*news)); });
    totals.loaded_bytes = std::min<int64_t>(mailbox.loaded_bytes, totals.bytes_to_load);
    totals.steps_done = mailbox.steps_done;
    guarded([&] { observer.on_progress(totals); });
  }
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tandem
