// A picture as overlapping tiles of one size, which are drawn apart and blended again.
#pragma once

#include "vision/rect.h"

namespace tandem {

class Tiles {
 public:
  /// The fewest tiles of at most `side` that overlap by at least `overlap`, each as small as it can then be. Their
  /// sides are multiples of `multiple`. The picture must have `kMinSide`, and the overlap be at most half of `side`.
  Tiles(Size picture, int side, int overlap, int multiple);

  int count() const { return columns_.count * rows_.count; }
  Size size() const { return {columns_.tile, rows_.tile}; }
  /// Row by row.
  Rect region(int index) const;

  /// Lays a tile over the earlier ones, fading in across all that it shares with them.
  void blend(Image& picture, const Image& tile, int index) const;

 private:
  struct Axis {
    Axis(int its_length, int side, int overlap, int multiple);

    int start(int index) const {
      return count == 1 ? 0 : static_cast<int>(int64_t{length - tile} * index / (count - 1));
    }
    /// For each pixel of a tile, its share of the result.
    std::vector<float> shares(int index) const;

    int length, tile, count = 1;
  };

  Axis columns_, rows_;
};

}  // namespace tandem
