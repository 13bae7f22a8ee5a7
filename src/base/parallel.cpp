#include "base/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <mutex>

namespace tandem {

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  grain = std::max<int64_t>(grain, 1);
  std::exception_ptr failure;
  std::mutex mutex;
#pragma omp parallel for schedule(dynamic) if (count > grain)
  for (int64_t begin = 0; begin < count; begin += grain) {
    try {
      body(begin, std::min(begin + grain, count));
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

int thread_count() { return omp_get_max_threads(); }

void set_thread_count(int threads) { omp_set_num_threads(threads); }

}  // namespace tandem
