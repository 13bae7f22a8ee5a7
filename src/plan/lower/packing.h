// Gives allocations offsets so that no two that are live at once overlap.
#pragma once

#include "plan/lower/op_schedule.h"
#include "plan/lower/residency.h"

namespace tandem {

/// Packs a memory space's allocations: the persistent ones side by side, and each stage's others among themselves.
/// Each of those sets gets addresses from 0. Returns the bytes that they span.
ArenaBudget pack_memory_space(OpSchedule& schedule, int memory_space);

}  // namespace tandem
