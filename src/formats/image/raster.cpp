#include "formats/image/raster.h"

#include "base/error.h"
#include "formats/image/image_file.h"

namespace tandem {

Raster make_raster(int64_t width, int64_t height, int channels, std::string_view name) {
  if (width > kMaxImageSide || height > kMaxImageSide || width * height > kMaxImagePixels) {
    throw InputError("{} is {}x{}, and an image may have at most {} megapixels and {} on a side; scale it down", name,
                     width, height, kMaxImagePixels / 1'000'000, kMaxImageSide);
  }
  return {static_cast<int>(width), static_cast<int>(height), channels, std::vector<uint8_t>(width * height * channels)};
}

void refuse_damaged(std::string_view name, std::string_view format, std::string_view reason) {
  throw InputError("{}: cannot read this {} file: {}; save or download it again", name, format, reason);
}

}  // namespace tandem
