#include "plan/lower/segments.h"

#include <algorithm>

#include "base/bytes.h"

namespace tandem {
namespace {

/// Host memory that an exchange has passed through is left alone for so many of the receiver's segments. By then other
/// waits imply that every band has read it, so reusing it adds no wait. Larger exchanges are too slow for that to
/// matter.
constexpr int kSegmentsBeforeReuse = 8;
constexpr int64_t kMaxLingeringBytes = 12 * kMiB;

/// The indices, among a stage's scheduled ops, of a segment's first and last op.
struct SegmentSpan {
  int first, last;
};

/// By device.
using SegmentSpans = std::vector<std::vector<SegmentSpan>>;

/// In a loop, a device's segments also have neighbours in the previous and the next step.
void add_neighbouring_steps(SegmentSpans& spans, int period) {
  for (std::vector<SegmentSpan>& list : spans) {
    if (list.empty()) continue;
    const SegmentSpan in_previous_step{list.back().first - period, list.back().last - period};
    const SegmentSpan in_next_step{list.front().first + period, list.front().last + period};
    list.insert(list.begin(), in_previous_step);
    list.push_back(in_next_step);
  }
}

void set_lifetimes(OpSchedule& schedule, int stage, const SegmentSpans& spans) {
  const auto keep_alive = [&](const BufferOffset& operand, int time) {
    if (operand.allocation < 0) return;
    Allocation& allocation = schedule.allocations[operand.allocation];
    if (allocation.stage < 0) {
      allocation.stage = stage;
      allocation.first = allocation.last = time;
    }
    if (allocation.stage != stage) allocation.persistent = true;
    allocation.first = std::min(allocation.first, time);
    allocation.last = std::max(allocation.last, time);
  };
  const std::vector<ScheduledOp>& ops = schedule.stages[stage];
  for (int time = 0; time < std::ssize(ops); ++time) {
    const ScheduledOp& op = ops[time];
    for (const BufferOffset& input : op.inputs) keep_alive(input, time);
    keep_alive(op.output, time);
    if (op.action != Action::Copy && op.action != Action::Exchange) continue;

    // A copy runs beside compute, but only beside a segment that shares no memory with it. So its source stays alive
    // through the sender's next segments, and its target is alive from the start of the receiver's previous one.
    const Allocation& source = schedule.allocations[op.inputs[0].allocation];
    if (const int sender = source.memory_space; sender != kHost) {
      const auto next = std::ranges::upper_bound(spans[sender], time, {}, &SegmentSpan::first);
      const auto end = std::ranges::next(next, op.overlapped_segments, spans[sender].end());
      if (next != end) keep_alive(op.inputs[0], std::prev(end)->last);
    }
    const int receiver = schedule.allocations[op.output.allocation].memory_space;
    if (receiver == kHost || spans[receiver].empty()) continue;
    const auto next = std::ranges::upper_bound(spans[receiver], time, {}, &SegmentSpan::first);
    if (next != spans[receiver].begin()) keep_alive(op.output, std::prev(next)->first);
    if (op.is_exchange && source.bytes <= kMaxLingeringBytes) {
      keep_alive(op.inputs[0], std::prev(std::ranges::next(next, kSegmentsBeforeReuse, spans[receiver].end()))->last);
    }
  }
}

}  // namespace

void list_segments(OpSchedule& schedule, std::span<const Segment> segments, std::span<const Stage> stages,
                   size_t devices) {
  schedule.stages.resize(stages.size());
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    std::vector<ScheduledOp>& ops = schedule.stages[stage];
    SegmentSpans spans(devices);
    for (const Segment& segment : segments) {
      if (segment.stage != stage) continue;
      ops.insert(ops.end(), segment.copies_before.begin(), segment.copies_before.end());
      const int first = static_cast<int>(ops.size());
      ops.insert(ops.end(), segment.ops.begin(), segment.ops.end());
      spans[segment.device].push_back({first, static_cast<int>(ops.size()) - 1});
      ops.insert(ops.end(), segment.copies_after.begin(), segment.copies_after.end());
    }
    if (stages[stage].loops) add_neighbouring_steps(spans, static_cast<int>(ops.size()));
    set_lifetimes(schedule, stage, spans);
  }
}

}  // namespace tandem
