#include "formats/image/raster.h"

#include "base/error.h"
#include "formats/image/image_file.h"

namespace tandem {

void check_size(const RasterShape& shape, std::string_view name) {
  if (shape.width > kMaxImageSide || shape.height > kMaxImageSide || shape.width * shape.height > kMaxImagePixels) {
    throw InputError("{} is {}x{}, and an image may have at most {} megapixels and {} on a side; scale it down", name,
                     shape.width, shape.height, kMaxImagePixels / 1'000'000, kMaxImageSide);
  }
}

Raster make_raster(const RasterShape& shape, std::string_view name) {
  check_size(shape, name);
  return {static_cast<int>(shape.width), static_cast<int>(shape.height), shape.channels,
          std::vector<uint8_t>(shape.width * shape.height * shape.channels)};
}

void refuse_damaged(std::string_view name, std::string_view format, std::string_view reason) {
  throw InputError("{}: cannot read this {} file: {}; save or download it again", name, format, reason);
}

}  // namespace tandem
