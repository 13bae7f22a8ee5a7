#include "runtime/parallel_issue.h"

#include <atomic>
#include <future>
#include <limits>

namespace tandem {
namespace {

constexpr int kFailed = std::numeric_limits<int>::max();

/// One device's instructions. Each is numbered by its place in the queue, from 1.
struct Queue {
  struct Entry {
    int instruction = 0;
    size_t first_wait = 0, end_wait = 0;
  };

  std::vector<Entry> entries;
  std::vector<int> waits;
  /// For each wait, the number that its instruction has in its own queue, or 0 if it is of an earlier run.
  std::vector<int> numbers;
  std::atomic<int> issued = 0;

  /// False if its thread has failed.
  bool await(int number) const {
    int now = issued;
    for (; now < number; now = issued) issued.wait(now);
    return now != kFailed;
  }

  void announce(int number) {
    issued = number;
    issued.notify_all();
  }
};

}  // namespace

// A wait for an earlier run's event may find it recorded again by then. That later point is on the same stream, and all
// that it needs has been issued, so waiting for it is only longer.
void issue_in_parallel(const Plan& plan, DependencyTracker& dependencies, int stage, SlotMask slots,
                       const DependencyTracker::Issue& issue) {
  std::vector<Queue> queues(plan.devices.size());
  std::vector<int> number_of(plan.instructions.size());
  dependencies.run_stage(stage, slots, [&](int index, std::span<const int> waits) {
    Queue& queue = queues[plan.instructions[index].device];
    queue.entries.push_back({index, queue.waits.size(), queue.waits.size() + waits.size()});
    for (const int other : waits) {
      queue.waits.push_back(other);
      queue.numbers.push_back(number_of[other]);
    }
    number_of[index] = static_cast<int>(queue.entries.size());
  });

  const auto drain = [&](Queue& queue) {
    try {
      for (const auto& [index, first_wait, end_wait] : queue.entries) {
        for (size_t i = first_wait; i < end_wait; ++i) {
          if (!queues[plan.instructions[queue.waits[i]].device].await(queue.numbers[i])) return queue.announce(kFailed);
        }
        issue(index, std::span(queue.waits).subspan(first_wait, end_wait - first_wait));
        queue.announce(number_of[index]);
      }
    } catch (...) {
      queue.announce(kFailed);
      throw;
    }
  };
  std::vector<std::future<void>> threads;
  try {
    for (Queue& queue : queues) threads.push_back(std::async(std::launch::async, drain, std::ref(queue)));
  } catch (...) {
    for (size_t i = threads.size(); i < queues.size(); ++i) queues[i].announce(kFailed);
    throw;
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace tandem
