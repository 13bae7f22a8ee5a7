#include "vision/mask.h"

#include <algorithm>

#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kLeastSelected = 128;
/// Lossy files and browsers' premultiplied canvases leave white a little grey.
constexpr int kLeastWhite = 240;

std::vector<uint8_t> white_to_mask(const Image& image, int width, int height) {
  const Image fitted = cover(image, width, height);
  std::vector<uint8_t> mask(fitted.rgb.size() / 3);
  for (size_t i = 0; i < mask.size(); ++i) {
    // ITU-R 601 luma, in Pillow's fixed point.
    const uint8_t* rgb = &fitted.rgb[3 * i];
    mask[i] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16 >= kLeastSelected ? 1 : 0;
  }
  return mask;
}

/// Alpha as a grey image, in which the value `black` is black and `white` is white.
Image paint_alpha(const DecodedImage& mask, int black, int white) {
  Image grey{mask.image.width, mask.image.height, std::vector<uint8_t>(3 * mask.alpha.size())};
  for (size_t i = 0; i < mask.alpha.size(); ++i) {
    std::fill_n(&grey.rgb[3 * i], 3, (mask.alpha[i] - black) * 255 / (white - black));
  }
  return grey;
}

}  // namespace

std::vector<uint8_t> to_mask(const DecodedImage& mask, int width, int height) {
  const auto [least, most] = mask.alpha.empty() ? std::ranges::minmax({uint8_t{255}}) : std::ranges::minmax(mask.alpha);
  if (least < most && std::ranges::min(mask.image.rgb) >= kLeastWhite) {
    return white_to_mask(paint_alpha(mask, 0, most), width, height);
  }
  if (least < most && least < kLeastSelected) return white_to_mask(paint_alpha(mask, 255, 0), width, height);
  return white_to_mask(mask.image, width, height);
}

}  // namespace tandem
