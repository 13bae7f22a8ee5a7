// What an image file says of itself, read without decoding a pixel.
#pragma once

#include <cstdint>
#include <string_view>

namespace tandem {

struct ImageHeader {
  /// Upright, as `decode_image` gives it.
  int width = 0;
  int height = 0;
  /// The most memory that `decode_image` takes for it.
  int64_t decoding_bytes = 0;

  int64_t pixels() const { return int64_t{width} * height; }
};

/// It refuses what `decode_image` would for its format, its header or its size.
ImageHeader read_image_header(std::string_view content, std::string_view name);

}  // namespace tandem
