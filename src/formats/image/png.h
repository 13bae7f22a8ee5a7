// PNG files in memory. Encoding is tuned for speed over size. What the metadata says is the caller's business.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/image/image.h"
#include "formats/image/raster.h"

namespace tandem {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";

/// `parameters` is UTF-8, and goes in the text chunk of that name, where A1111 and its readers look. If it is empty
/// there is no such chunk.
std::string encode_png(const Image& image, std::string_view parameters);

/// Of 16 bits, the high 8 are kept.
Raster decode_png(std::string_view content, std::string_view name);
/// Throws what `decode_png` would, and keeps no pixels.
void check_png(std::string_view content, std::string_view name);
RasterShape png_shape(std::string_view content, std::string_view name);

/// Empty where there is none.
std::string_view png_exif(std::string_view content);

/// The ICC profile. Empty where there is none, or it is damaged.
std::string png_profile(std::string_view content);

/// The first text chunk named "parameters", as UTF-8. Inflating stops soon after `most_bytes` are passed.
std::optional<std::string> png_parameters(std::string_view content, size_t most_bytes);

}  // namespace tandem
