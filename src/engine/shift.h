// Runs the crews of one phase, each on a thread, while the caller's thread tells the observer what they do.
#pragma once

#include <functional>

#include "engine/events.h"

namespace tandem {

/// Calls `task(i)` for each i below `count` at once, and returns when all have ended. The first failure, a task's or
/// the observer's, stops the others and is rethrown. `totals` has what progress is measured against.
void run_shift(int count, const std::function<void(int)>& task, EventQueue& events, Observer& observer,
               Progress totals);

}  // namespace tandem
