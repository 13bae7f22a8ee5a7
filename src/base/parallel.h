// A loop on several short-lived threads, for reading and converting files. It is too slow to start for a kernel.
#pragma once

#include <cstdint>
#include <functional>

namespace tandem {

/// Calls `body(begin, end)` on pieces of [0, count), each `grain` long but the last. A failure is rethrown once every
/// thread has ended.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

}  // namespace tandem
