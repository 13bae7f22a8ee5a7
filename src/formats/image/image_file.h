// Image files in memory: the one reader for every entry point, and the writer. PNG, JPEG and WebP are told by their
// content. `name` is only for errors, which are InputErrors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "formats/image/image.h"

namespace tandem {

/// 8192x8192. It is checked on the header, before any pixel is decoded.
constexpr int64_t kMaxImagePixels = int64_t{1} << 26;
constexpr int kMaxImageSide = 65535;
constexpr int64_t kMaxImageFileBytes = 64 * kMiB;
/// Of a file that Tandem wrote: an edited photo may be far larger as a PNG than it came.
constexpr int64_t kMaxResultFileBytes = 4 * kMaxImagePixels;
constexpr int64_t kMaxParametersBytes = kMiB;

struct DecodedImage {
  /// Upright, in sRGB, and flattened onto white.
  Image image;
  /// A byte for each pixel, 0 for transparent. Empty where the file has none.
  std::vector<uint8_t> alpha;
};

DecodedImage decode_image(std::string_view content, std::string_view name, int64_t max_bytes = kMaxImageFileBytes);
/// Throws what `decode_image` would, for less work.
void check_image(std::string_view content, std::string_view name);

/// A1111's text as UTF-8, from a PNG's text chunks or from EXIF's UserComment. No pixel is decoded. Damaged metadata
/// counts as absent.
std::optional<std::string> image_parameters(std::string_view content, std::string_view name);

enum class ImageFormat { Png, Jpeg, Webp };

/// `parameters` is UTF-8, and goes where A1111 puts it. `quality` is from 1 to 100, and PNG ignores it.
std::string encode_image(const Image& image, ImageFormat format, std::string_view parameters, int quality = 90);

}  // namespace tandem
