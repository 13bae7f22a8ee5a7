#include "plan/lower/packing.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tandem {
namespace {

/// Allocations are indexed by the windows of this many ops in which they are live. Shorter windows make a long-lived
/// allocation slow to enter, and longer ones make every allocation meet more that it does not overlap.
constexpr int kOpsPerWindow = 16;

/// The ops at which an allocation is live, on a circle: a loop's last op is followed by its first.
struct Lifetime {
  int start = 0;
  int length = 0;

  bool contains(int time, int period) const { return (time < start ? time + period : time) - start < length; }
  bool overlaps(const Lifetime& other, int period) const {
    return contains(other.start, period) || other.contains(start, period);
  }
};

/// The lowest address at which `bytes` overlap none of the ranges. It sorts them.
int64_t first_gap(std::vector<ByteRange>& taken, int64_t bytes) {
  std::ranges::sort(taken, {}, &ByteRange::begin);
  int64_t address = 0;
  for (const ByteRange& range : taken) {
    if (address + bytes <= range.begin) break;
    address = std::max(address, range.end);
  }
  return address;
}

/// Largest first, each at the lowest address that is free for its whole life. On these graphs that comes within a few
/// percent of the peak of live bytes, which no packing can beat. `period` is the number of ops in the stage.
int64_t pack_stage(std::span<Allocation*> allocations, int period) {
  struct Placed {
    Lifetime lifetime;
    ByteRange range;
    int last_compared_with = -1;
  };
  std::ranges::stable_sort(allocations, std::greater<>(), &Allocation::bytes);
  std::vector<Placed> placed;
  std::vector<std::vector<int>> windows(ceil_div(period, kOpsPerWindow));
  std::vector<ByteRange> taken;
  int64_t total = 0;
  for (Allocation* allocation : allocations) {
    const int index = static_cast<int>(placed.size());
    const Lifetime lifetime{(allocation->first + period) % period,
                            std::min(allocation->last - allocation->first + 1, period)};
    taken.clear();
    const auto enter_windows = [&](int first_op, int end_op) {
      for (int window = first_op / kOpsPerWindow; window * kOpsPerWindow < end_op; ++window) {
        for (const int other : windows[window]) {
          if (other == index || std::exchange(placed[other].last_compared_with, index) == index) continue;
          if (lifetime.overlaps(placed[other].lifetime, period)) taken.push_back(placed[other].range);
        }
        windows[window].push_back(index);
      }
    };
    const int end = lifetime.start + lifetime.length;
    enter_windows(lifetime.start, std::min(end, period));
    enter_windows(0, end - period);  // The part that wraps around, if any.

    allocation->address = first_gap(taken, allocation->bytes);
    placed.push_back({lifetime, {allocation->address, allocation->address + round_up(allocation->bytes, kAlignment)}});
    total = std::max(total, placed.back().range.end);
  }
  return total;
}

}  // namespace

ArenaBudget pack_memory_space(OpSchedule& schedule, int memory_space) {
  ArenaBudget budget;
  std::map<std::pair<int, int>, std::vector<Allocation*>> by_stage_and_pool;
  for (Allocation& allocation : schedule.allocations) {
    if (allocation.memory_space != memory_space) continue;
    if (allocation.persistent) {
      allocation.address = budget.fixed_bytes;
      budget.fixed_bytes += round_up(allocation.bytes, kAlignment);
    } else {
      by_stage_and_pool[{allocation.stage, allocation.pool}].push_back(&allocation);
    }
  }
  budget.activation_bytes.resize(schedule.stages.size());
  for (auto& [key, allocations] : by_stage_and_pool) {
    const int stage = key.first;
    const int64_t bytes = pack_stage(allocations, static_cast<int>(schedule.stages[stage].size()));
    for (Allocation* allocation : allocations) allocation->address += budget.activation_bytes[stage];
    budget.activation_bytes[stage] += bytes;
  }
  return budget;
}

}  // namespace tandem
