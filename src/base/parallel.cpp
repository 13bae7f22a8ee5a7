#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#include "base/shape.h"

namespace tandem {

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kMostThreads = 8;  // Enough to fill a disk's queue or the memory bus.
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t begin = 0; (begin = next.fetch_add(grain)) < count;) body(begin, std::min(begin + grain, count));
  };
  const int64_t threads =
      std::min({kMostThreads, ceil_div(count, grain), int64_t{std::thread::hardware_concurrency()}});
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace tandem
