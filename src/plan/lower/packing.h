// Gives allocations offsets so that no two that are live at once overlap.
#pragma once

#include <span>

#include "plan/lower/op_schedule.h"

namespace tandem {

/// Sets each allocation's address, from 0, and returns the bytes that they span. Lifetimes wrap around at `steps`.
int64_t pack(std::span<Allocation*> allocations, int steps);

}  // namespace tandem
