#include "backend/cpu/openmp.h"

#include <omp.h>

#include <algorithm>

namespace tandem::cpu {

void omp_parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  grain = std::max<int64_t>(grain, 1);
#pragma omp parallel for schedule(dynamic) if (count > grain)
  for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(begin + grain, count));
}

int thread_count() { return omp_get_max_threads(); }

void set_thread_count(int threads) { omp_set_num_threads(threads); }

}  // namespace tandem::cpu
