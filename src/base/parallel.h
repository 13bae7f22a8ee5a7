// A loop on several threads, for reading, converting and merging files. It is too slow to start for a kernel.
#pragma once

#include <cstdint>
#include <functional>

namespace tandem {

/// Calls `body(begin, end)` on pieces of [0, count), each `grain` long but the last. The caller works too, with at most
/// 15 helpers that all loops share, so loops may nest. A failure is rethrown once every thread has left the loop.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace tandem
