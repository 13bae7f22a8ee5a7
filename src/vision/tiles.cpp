#include "vision/tiles.h"

#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "base/shape.h"

namespace tandem {

Tiles::Axis::Axis(int its_length, int side, int overlap, int multiple)
    : length(its_length), tile(std::min(side, its_length) / multiple * multiple) {
  if (tile == length) return;
  overlap = std::min(overlap, tile / 2);
  count = static_cast<int>(ceil_div(length - overlap, tile - overlap));
  tile =
      std::clamp(static_cast<int>(round_up(ceil_div(length + (count - 1) * overlap, count), multiple)), kMinSide, tile);
}

std::vector<float> Tiles::Axis::shares(int index) const {
  std::vector<float> all(tile, 1);
  const int shared = index == 0 ? 0 : start(index - 1) + tile - start(index);
  for (int i = 0; i < shared; ++i) all[i] = (static_cast<float>(i) + 0.5F) / static_cast<float>(shared);
  return all;
}

Tiles::Tiles(Size picture, int side, int overlap, int multiple)
    : columns_(picture.width, side, overlap, multiple), rows_(picture.height, side, overlap, multiple) {}

Rect Tiles::region(int index) const {
  return {columns_.start(index % columns_.count), rows_.start(index / columns_.count), columns_.tile, rows_.tile};
}

void Tiles::blend(Image& picture, const Image& tile, int index) const {
  constexpr int64_t kColours = 3, kRowsAtOnce = 64;
  const Rect place = region(index);
  const std::vector<float> across = columns_.shares(index % columns_.count);
  const std::vector<float> down = rows_.shares(index / columns_.count);
  parallel_for(tile.height, kRowsAtOnce, [&](int64_t begin, int64_t end) {
    for (int64_t y = begin; y < end; ++y) {
      uint8_t* row = &picture.rgb[((place.top + y) * picture.width + place.left) * kColours];
      const uint8_t* drawn = &tile.rgb[y * tile.width * kColours];
      for (int64_t i = 0; i < tile.width * kColours; ++i) {
        const float share = down[y] * across[i / kColours];
        row[i] = share == 1 ? drawn[i] : row[i] + std::lround(static_cast<float>(drawn[i] - row[i]) * share);
      }
    }
  });
}

}  // namespace tandem
