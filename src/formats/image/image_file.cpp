#include "formats/image/image_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/file.h"
#include "formats/image/colour_profile.h"
#include "formats/image/exif.h"
#include "formats/image/image_header.h"
#include "formats/image/jpeg.h"
#include "formats/image/metadata.h"
#include "formats/image/png.h"
#include "formats/image/webp.h"

namespace tandem {
namespace {
using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view what;
};

/// What people mistake for an image that Tandem reads. The first that matches counts.
constexpr Signature kForeign[] = {
    {0, "GIF8", "a GIF image"},
    {4, "ftypavi", "an AVIF image"},
    {4, "ftyphe", "a HEIC image"},
    {4, "ftypmif1", "a HEIC or AVIF image"},
    {4, "ftypmsf1", "a HEIC or AVIF image"},
    {4, "ftyp", "a video"},
    {0, "BM", "a BMP image"},
    {0, "II*\0"sv, "a TIFF or camera raw image"},
    {0, "MM\0*"sv, "a TIFF or camera raw image"},
    {0, "\xff\x0a", "a JPEG XL image"},
    {4, "JXL ", "a JPEG XL image"},
    {0, "8BPS", "a Photoshop document"},
    {0, "%PDF", "a PDF document"},
    {0, "<", "a web page or an SVG drawing"},
};

ImageFormat identify(std::string_view content, std::string_view name) {
  if (content.starts_with(kPngSignature)) return ImageFormat::Png;
  if (content.starts_with("\xff\xd8\xff")) return ImageFormat::Jpeg;
  if (content.starts_with("RIFF") && bytes_at(content, 8, 4) == "WEBP") return ImageFormat::Webp;

  if (content.empty()) throw InputError("{} is empty; give a PNG, JPEG or WebP image", name);
  reject_lfs_pointer(name, content);
  for (const auto& [offset, bytes, what] : kForeign) {
    if (bytes_at(content, offset).starts_with(bytes)) {
      throw InputError("{} is {}; convert it to PNG, JPEG or WebP", name, what);
    }
  }
  throw InputError("{} is not a PNG, JPEG or WebP image: it starts with {}", name,
                   quote(decode_utf8(content.substr(0, 12))));
}

struct Reader {
  Raster (*decode)(std::string_view content, std::string_view name);
  std::string_view (*exif)(std::string_view content);
  RasterShape (*shape)(std::string_view content, std::string_view name);
};

Reader reader_of(ImageFormat format) {
  if (format == ImageFormat::Png) return {decode_png, png_exif, png_shape};
  return format == ImageFormat::Jpeg ? Reader{decode_jpeg, jpeg_exif, jpeg_shape}
                                     : Reader{decode_webp, webp_exif, webp_shape};
}

Raster upright(Raster stored, int orientation) {
  if (orientation == 1) return stored;
  // Which of the stored axes run backwards, and whether they swap.
  const bool columns_reversed = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool rows_reversed = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const uint8_t* corner = stored.row(rows_reversed ? stored.height - 1 : 0);
  if (columns_reversed) corner += stored.row_bytes() - stored.channels;
  int64_t across = columns_reversed ? -stored.channels : stored.channels;
  int64_t down = rows_reversed ? -stored.row_bytes() : stored.row_bytes();
  Raster turned{stored.width, stored.height, stored.channels, std::vector<uint8_t>(stored.pixels.size())};
  if (orientation >= 5) {
    std::swap(across, down);
    std::swap(turned.width, turned.height);
  }
  uint8_t* target = turned.pixels.data();
  for (int y = 0; y < turned.height; ++y) {
    for (int x = 0; x < turned.width; ++x) {
      target = std::copy_n(corner + (y * down + x * across), stored.channels, target);
    }
  }
  return turned;
}

DecodedImage flatten(Raster raster) {
  std::vector<uint8_t>& pixels = raster.pixels;
  std::vector<uint8_t> alpha(raster.channels == 4 ? pixels.size() / 4 : 0);
  for (size_t i = 0; i < alpha.size(); ++i) {
    alpha[i] = pixels[4 * i + 3];
    for (int channel = 0; channel < 3; ++channel) {
      pixels[3 * i + channel] = 255 - ((255 - pixels[4 * i + channel]) * alpha[i] + 127) / 255;
    }
  }
  pixels.resize(int64_t{3} * raster.width * raster.height);
  return {{raster.width, raster.height, std::move(pixels)}, std::move(alpha)};
}

void check_file_size(std::string_view content, std::string_view name, int64_t max_bytes) {
  if (std::ssize(content) <= max_bytes) return;
  throw InputError("{} is {}, and an image file may be at most {}; scale it down, or save it as JPEG", name,
                   format_bytes(std::ssize(content)), format_bytes(max_bytes));
}

}  // namespace

void check_image(std::string_view content, std::string_view name) {
  check_file_size(content, name, kMaxImageFileBytes);
  const ImageFormat format = identify(content, name);
  if (format == ImageFormat::Png) return check_png(content, name);
  reader_of(format).decode(content, name);
}

DecodedImage decode_image(std::string_view content, std::string_view name, int64_t max_bytes) {
  check_file_size(content, name, max_bytes);
  const Reader reader = reader_of(identify(content, name));
  return flatten(upright(to_srgb(reader.decode(content, name)), exif_orientation(reader.exif(content))));
}

ImageHeader read_image_header(std::string_view content, std::string_view name) {
  const Reader reader = reader_of(identify(content, name));
  const RasterShape shape = reader.shape(content, name);
  check_size(shape, name);
  const int orientation = exif_orientation(reader.exif(content));
  // One after another: the library's own memory, a turned copy, and the plane of alpha.
  const int beside = std::max({shape.working_bytes_per_pixel, orientation == 1 ? 0 : shape.channels, 1});
  ImageHeader header{static_cast<int>(shape.width), static_cast<int>(shape.height),
                     shape.width * shape.height * (shape.channels + beside)};
  if (orientation >= 5) std::swap(header.width, header.height);
  return header;
}

std::optional<std::string> image_parameters(std::string_view content, std::string_view name) {
  const ImageFormat format = identify(content, name);
  std::optional<std::string> text;
  if (format == ImageFormat::Png) text = png_parameters(content, kMaxParametersBytes);
  if (!text) text = exif_comment(reader_of(format).exif(content));
  if (text && std::ssize(*text) > kMaxParametersBytes) {
    throw InputError("{}: its parameters are longer than the limit of {}", name, format_bytes(kMaxParametersBytes));
  }
  return text;
}

std::string encode_image(const Image& image, ImageFormat format, std::string_view parameters, int quality) {
  image.check_size();
  if (format == ImageFormat::Png) return encode_png(image, parameters);
  if (quality < 1 || quality > 100) throw InputError("quality {}: it must be from 1 to 100", quality);
  const std::string exif = parameters.empty() ? "" : make_exif(parameters);
  return format == ImageFormat::Jpeg ? encode_jpeg(image, exif, quality) : encode_webp(image, exif, quality);
}

}  // namespace tandem
