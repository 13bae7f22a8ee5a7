// A picture in host memory, in no file format.
#pragma once

#include <cstdint>
#include <vector>

namespace tandem {

struct Image {
  int width = 0;
  int height = 0;
  /// Red, green and blue for each pixel, in rows from the top with no padding.
  std::vector<uint8_t> rgb;
};

}  // namespace tandem
