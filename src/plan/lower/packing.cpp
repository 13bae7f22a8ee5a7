#include "plan/lower/packing.h"

#include <algorithm>
#include <utility>

namespace tandem {

// Largest first, each at the lowest address that is free for its whole life. On these graphs that comes within a few
// percent of the peak of live bytes, which no packing can beat.
int64_t pack(std::span<Allocation*> blocks, int steps) {
  std::ranges::stable_sort(blocks, std::greater<>(), &Allocation::bytes);
  std::vector<std::vector<int>> live(steps);
  std::vector<int> met_by(blocks.size(), -1);
  std::vector<ByteRange> taken;
  int64_t total = 0;
  for (int index = 0; index < std::ssize(blocks); ++index) {
    Allocation& block = *blocks[index];
    taken.clear();
    for (int time = block.first; time <= std::min(block.last, block.first + steps - 1); ++time) {
      std::vector<int>& others = live[(time + steps) % steps];
      for (const int other : others) {
        if (std::exchange(met_by[other], index) == index) continue;
        taken.push_back({blocks[other]->address, blocks[other]->address + round_up(blocks[other]->bytes, kAlignment)});
      }
      others.push_back(index);
    }
    std::ranges::sort(taken);
    block.address = 0;
    for (const ByteRange& range : taken) {
      if (block.address + block.bytes <= range.begin) break;
      block.address = std::max(block.address, range.end);
    }
    total = std::max(total, block.address + round_up(block.bytes, kAlignment));
  }
  return total;
}

}  // namespace tandem
