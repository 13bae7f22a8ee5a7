// Parallel loops on the calling thread's OpenMP threads, which oneDNN uses too.
#pragma once

#include <cstdint>
#include <functional>

namespace tandem::cpu {

/// Calls `body(begin, end)` on pieces of [0, count), each `grain` long but the last. The pieces do not depend on the
/// number of threads. `body` must not throw.
void omp_parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// How many threads a loop started from this thread uses.
int thread_count();
void set_thread_count(int threads);

}  // namespace tandem::cpu
