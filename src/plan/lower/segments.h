// What both schedulers end with: their segments become a stage's list of ops, and each allocation gets its lifetime.
#pragma once

#include <span>

#include "plan/lower/op_schedule.h"

namespace tandem {

/// Ops that run one after another on one device for one slot, with the copies to issue around them.
struct Segment {
  int stage = 0;
  int device = 0;
  int slot = 0;
  std::vector<ScheduledOp> copies_before, ops, copies_after;
  /// It reads or writes a tensor that lives in host memory.
  bool touches_host = false;
  /// It has finished something that leaves the device, so the next op starts a new segment, which overlaps the copy.
  bool closed = false;
};

/// `segments` are in their order of issue, and their operands are among the schedule's allocations.
void list_segments(OpSchedule& schedule, std::span<const Segment> segments, std::span<const Stage> stages,
                   size_t devices);

}  // namespace tandem
