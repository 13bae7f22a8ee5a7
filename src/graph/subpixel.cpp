#include "graph/subpixel.h"

#include <algorithm>

namespace tandem {

void fold_filter(std::span<const float> filter, int phase, std::span<float> folded) {
  const size_t channels = filter.size() / 9;
  std::ranges::fill(folded, 0.0F);
  for (int tap = 0; tap < 9; ++tap) {
    const int row = (tap / 3 + 1 - phase / 2) / 2;
    const int column = (tap % 3 + 1 - phase % 2) / 2;
    for (size_t c = 0; c < channels; ++c) folded[(2 * row + column) * channels + c] += filter[tap * channels + c];
  }
}

}  // namespace tandem
