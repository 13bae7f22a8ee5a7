#include "plan/lower/packing.h"

#include <algorithm>
#include <utility>

namespace tandem {

// Largest first, each at the lowest address that is free for its whole life. On these graphs that comes within a few
// percent of the peak of live bytes, which no packing can beat.
int64_t pack(std::span<Allocation*> allocations, int steps) {
  std::ranges::stable_sort(allocations, std::greater<>(), &Allocation::bytes);
  std::vector<std::vector<int>> live(steps);
  std::vector<int> met_by(allocations.size(), -1);
  std::vector<ByteRange> taken;
  int64_t total = 0;
  for (int index = 0; index < std::ssize(allocations); ++index) {
    Allocation& allocation = *allocations[index];
    taken.clear();
    for (int time = allocation.first; time <= std::min(allocation.last, allocation.first + steps - 1); ++time) {
      std::vector<int>& others = live[(time + steps) % steps];
      for (const int other : others) {
        if (std::exchange(met_by[other], index) == index) continue;
        taken.push_back({allocations[other]->address,
                         allocations[other]->address + round_up(allocations[other]->bytes, kAlignment)});
      }
      others.push_back(index);
    }
    std::ranges::sort(taken);
    allocation.address = 0;
    for (const ByteRange& range : taken) {
      if (allocation.address + allocation.bytes <= range.begin) break;
      allocation.address = std::max(allocation.address, range.end);
    }
    total = std::max(total, allocation.address + round_up(allocation.bytes, kAlignment));
  }
  return total;
}

}  // namespace tandem
