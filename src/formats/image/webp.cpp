#include "formats/image/webp.h"

#include <webp/decode.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "base/error.h"
#include "base/handle.h"
#include "formats/image/metadata.h"

namespace tandem {
namespace {

using Bytes = Handle<uint8_t*, WebPFree>;

WebPData as_data(std::string_view bytes) { return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()}; }

/// As the header states it. The file may be longer or shorter.
uint64_t container_bytes(std::string_view content) {
  return uint64_t{8} + number_at(content, 4, 4, std::endian::little);
}

std::string_view find_chunk(std::string_view content, std::string_view type) {
  for (std::string_view rest = bytes_at(content.substr(0, container_bytes(content)), 12); rest.size() >= 8;) {
    const uint64_t length = number_at(rest, 4, 4, std::endian::little);
    if (rest.starts_with(type)) return rest.substr(8, length);
    rest = bytes_at(rest, 8 + length + length % 2);
  }
  return {};
}

}  // namespace

RasterShape webp_shape(std::string_view content, std::string_view name) {
  if (container_bytes(content) > content.size()) refuse_damaged(name, "WebP", kCutShort);
  const auto [bytes, size] = as_data(content);
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes, size, &features) != VP8_STATUS_OK) refuse_damaged(name, "WebP", "its header is damaged");
  if (features.has_animation != 0) throw InputError("{} is an animated WebP; save one frame of it", name);
  // Lossless pixels, and a lossy file's alpha, pass through a whole plane of ARGB.
  return {features.width, features.height, features.has_alpha != 0 ? 4 : 3, /*working_bytes_per_pixel=*/5};
}

Raster decode_webp(std::string_view content, std::string_view name) {
  Raster raster = make_raster(webp_shape(content, name), name);
  const auto [bytes, size] = as_data(content);
  const auto decode = raster.channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(bytes, size, raster.pixels.data(), raster.pixels.size(), raster.row_bytes()) == nullptr) {
    refuse_damaged(name, "WebP", "its pixels are damaged");
  }
  raster.profile = find_chunk(content, "ICCP");
  return raster;
}

std::string_view webp_exif(std::string_view content) { return find_chunk(content, "EXIF"); }

std::string encode_webp(const Image& image, std::string_view exif, int quality) {
  Bytes plain;
  const size_t size = WebPEncodeRGB(image.rgb.data(), image.width, image.height, image.width * 3, quality, plain.out());
  if (size == 0) throw Error("cannot encode a {}x{} WebP", image.width, image.height);
  if (exif.empty()) return {plain.get(), plain.get() + size};

  const WebPData picture{plain.get(), size};
  const WebPData chunk = as_data(exif);
  const Handle<WebPMux*, WebPMuxDelete> mux(WebPMuxCreate(&picture, /*copy_data=*/0));
  WebPData whole{};
  if (WebPMuxSetChunk(mux.get(), "EXIF", &chunk, /*copy_data=*/0) != WEBP_MUX_OK ||
      WebPMuxAssemble(mux.get(), &whole) != WEBP_MUX_OK) {
    throw Error("cannot add {} bytes of metadata to a WebP", exif.size());
  }
  const Bytes owner(const_cast<uint8_t*>(whole.bytes));
  return {whole.bytes, whole.bytes + whole.size};
}

}  // namespace tandem
