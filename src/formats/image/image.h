// A picture in host memory, in no file format.
#pragma once

#include <cstdint>
#include <vector>

#include "base/error.h"

namespace tandem {

struct Image {
  int width = 0;
  int height = 0;
  /// Red, green and blue for each pixel, in rows from the top with no padding.
  std::vector<uint8_t> rgb;

  /// Throws unless it has pixels, and as many as its sides say.
  void check_size() const {
    if (width < 1 || height < 1 || std::ssize(rgb) != int64_t{3} * width * height) {
      throw Error("cannot encode {} bytes as a {}x{} image", rgb.size(), width, height);
    }
  }
};

}  // namespace tandem
