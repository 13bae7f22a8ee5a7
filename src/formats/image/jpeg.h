// JPEG files in memory, through libjpeg-turbo with the settings that Pillow uses.
#pragma once

#include <string>
#include <string_view>

#include "formats/image/image.h"
#include "formats/image/raster.h"

namespace tandem {

/// libjpeg would fill what is missing from a file with grey. Here that is an InputError.
Raster decode_jpeg(std::string_view content, std::string_view name);
RasterShape jpeg_shape(std::string_view content, std::string_view name);

/// Empty where there is none.
std::string_view jpeg_exif(std::string_view content);

/// `exif` may be empty.
std::string encode_jpeg(const Image& image, std::string_view exif, int quality);

}  // namespace tandem
