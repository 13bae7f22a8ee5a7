// Issues one run of a stage with a thread for each device. Bands exchange rows over a hundred times in a step, and one
// thread could not keep eight cards fed with that.
#pragma once

#include "plan/dependency_tracker.h"

namespace tandem {

/// As `DependencyTracker::run_stage`, but `issue` is called on the instruction's device's thread, once all that it
/// waits for has been issued. If it throws, the tracker no longer knows what the devices hold.
void issue_in_parallel(const Plan& plan, DependencyTracker& dependencies, int stage, SlotMask slots,
                       const DependencyTracker::Issue& issue);

}  // namespace tandem
