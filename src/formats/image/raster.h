// What the decoders of image files have in common. Other code reads images through image_file.h.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

/// Pixels as the file has them, neither turned nor flattened.
struct Raster {
  int width = 0;
  int height = 0;
  /// 3 for RGB, or 4 for RGBA or CMYK.
  int channels = 0;
  std::vector<uint8_t> pixels;
  bool is_cmyk = false;
  /// The file's ICC profile, if it has one.
  std::string profile;

  int64_t row_bytes() const { return int64_t{width} * channels; }
  uint8_t* row(int64_t y) { return &pixels[y * row_bytes()]; }
};

struct RasterShape {
  int64_t width = 0;
  int64_t height = 0;
  int channels = 0;
  /// What the format's library takes beside the raster.
  int working_bytes_per_pixel = 0;
};

/// A size past the limits is an InputError.
void check_size(const RasterShape& shape, std::string_view name);
/// It checks the size before anything is allocated.
Raster make_raster(const RasterShape& shape, std::string_view name);

[[noreturn]] void refuse_damaged(std::string_view name, std::string_view format, std::string_view reason);

constexpr const char* kCutShort = "it ends too soon";

}  // namespace tandem
