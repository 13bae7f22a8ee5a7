// Still WebP files in memory, through libwebp.
#pragma once

#include <string>
#include <string_view>

#include "formats/image/image.h"
#include "formats/image/raster.h"

namespace tandem {

Raster decode_webp(std::string_view content, std::string_view name);
RasterShape webp_shape(std::string_view content, std::string_view name);

/// Empty where there is none.
std::string_view webp_exif(std::string_view content);

/// Lossy. `exif` may be empty.
std::string encode_webp(const Image& image, std::string_view exif, int quality);

}  // namespace tandem
