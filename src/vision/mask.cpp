#include "vision/mask.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/shape.h"

namespace tandem {
namespace {

constexpr int kHalf = 128;
/// Colours are counted in this many levels of each channel.
constexpr size_t kLevels = 16;
/// Strokes count as flat paint if this many colours cover this share of them. The rest is anti-aliasing and
/// compression.
constexpr size_t kMaxStrokeColours = 4;
constexpr double kFlatShare = 0.95;
/// In grey levels, on average. A photo that was resized or saved again stays within this of itself.
constexpr int kMaxPhotoDifference = 12;

/// Between a pixel's strongest and weakest channels. Less is a tint, or lossy compression.
constexpr int kMinChroma = 64;

bool has_colours(const Image& mask) {
  int64_t coloured = 0;
  for (size_t i = 0; i < mask.rgb.size(); i += 3) {
    const auto [least, most] = std::minmax({mask.rgb[i], mask.rgb[i + 1], mask.rgb[i + 2]});
    coloured += most - least >= kMinChroma ? 1 : 0;
  }
  return coloured > int64_t{mask.width} * mask.height / 1000;
}

/// What is known of the pixels of a mask that are not transparent.
struct Paint {
  int64_t pixels = 0;
  std::vector<int64_t> colours = std::vector<int64_t>(kLevels * kLevels * kLevels);
  int64_t photo_difference = 0;

  bool is_the_photo() const { return photo_difference <= 3 * pixels * kMaxPhotoDifference; }
  bool is_black_and_white() const { return std::min(colours.front(), colours.back()) > pixels / 100; }
  bool is_flat() const {
    std::array<int64_t, kMaxStrokeColours> commonest{};
    std::ranges::partial_sort_copy(colours, commonest, std::greater());
    return std::accumulate(commonest.begin(), commonest.end(), 0.0) >= kFlatShare * static_cast<double>(pixels);
  }
};

Paint paint_of(const DecodedImage& mask, const Image& photo, int least_alpha) {
  Paint paint;
  const Image& image = mask.image;
  for (int64_t y = 0; y < image.height; ++y) {
    const uint8_t* photo_row = &photo.rgb[y * photo.height / image.height * photo.width * 3];
    for (int64_t x = 0; x < image.width; ++x) {
      const int64_t pixel = y * image.width + x;
      const int alpha = mask.alpha[pixel];
      if (alpha < least_alpha) continue;
      size_t colour = 0;
      for (int channel = 0; channel < 3; ++channel) {
        const int unflattened = std::max(0, 255 - (255 - image.rgb[3 * pixel + channel]) * 255 / alpha);
        colour = colour * kLevels + unflattened * kLevels / 256;
        paint.photo_difference += std::abs(unflattened - photo_row[x * photo.width / image.width * 3 + channel]);
      }
      ++paint.colours[colour];
      ++paint.pixels;
    }
  }
  return paint;
}

bool has_a_clear_border(const DecodedImage& mask, int least_alpha) {
  const int64_t width = mask.image.width;
  const int64_t height = mask.image.height;
  const auto clear = [&](int64_t x, int64_t y) { return int{mask.alpha[y * width + x]} < least_alpha ? 1 : 0; };
  int64_t count = 0;
  for (int64_t x = 0; x < width; ++x) count += clear(x, 0) + clear(x, height - 1);
  for (int64_t y = 0; y < height; ++y) count += clear(0, y) + clear(width - 1, y);
  return count > width + height;
}

}  // namespace

std::optional<MaskMode> detect_mask_mode(const DecodedImage& mask, const Image& photo) {
  if (mask.alpha.empty() || std::ranges::min(mask.alpha) >= kHalf) {
    return has_colours(mask.image) ? std::nullopt : std::optional(MaskMode::White);
  }
  const auto [least, most] = std::ranges::minmax(mask.alpha);
  if (least == most) return std::nullopt;

  const int least_alpha = most / 2 + 1;
  const Paint paint = paint_of(mask, photo, least_alpha);
  const bool is_a_layer = has_a_clear_border(mask, least_alpha);
  if (paint.is_the_photo()) return is_a_layer && paint.is_flat() ? std::nullopt : std::optional(MaskMode::Transparent);
  return is_a_layer && !paint.is_black_and_white() ? std::optional(MaskMode::Opaque) : std::nullopt;
}

Image mask_picture(const DecodedImage& mask, MaskMode mode) {
  Image picture = mask.image;
  if (mask.alpha.empty()) {
    if (mode != MaskMode::White) std::ranges::fill(picture.rgb, mode == MaskMode::Opaque ? 255 : 0);
    return picture;
  }
  const int most = std::max<int>(1, std::ranges::max(mask.alpha));
  for (size_t i = 0; i < picture.rgb.size(); ++i) {
    const int alpha = mask.alpha[i / 3];
    switch (mode) {
      // The picture comes flattened onto white, and what is clear must count as black.
      case MaskMode::White: picture.rgb[i] = std::max(0, picture.rgb[i] - (255 - alpha)); break;
      case MaskMode::Opaque: picture.rgb[i] = alpha * 255 / most; break;
      case MaskMode::Transparent: picture.rgb[i] = 255 - alpha; break;
    }
  }
  return picture;
}

std::vector<uint8_t> to_mask(const Image& picture) {
  std::vector<uint8_t> mask(picture.rgb.size() / 3);
  for (size_t i = 0; i < mask.size(); ++i) {
    // ITU-R 601 luma, in Pillow's fixed point.
    const uint8_t* rgb = &picture.rgb[3 * i];
    mask[i] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16 >= kHalf ? 1 : 0;
  }
  return mask;
}

bool is_blank(const DecodedImage& mask, MaskMode mode) {
  return std::ranges::count(to_mask(mask_picture(mask, mode)), 1) == 0;
}

Image from_mask(const std::vector<uint8_t>& mask, Size size) {
  Image picture{size.width, size.height, std::vector<uint8_t>(3 * mask.size())};
  for (size_t i = 0; i < picture.rgb.size(); ++i) picture.rgb[i] = 255 * mask[i / 3];
  return picture;
}

std::vector<uint8_t> stretch_mask(const std::vector<uint8_t>& mask, Size from, Size to) {
  if (from == to) return mask;
  const auto covered = [](int64_t position, int from_side, int to_side) {
    return std::pair(position * from_side / to_side, ceil_div((position + 1) * from_side, to_side));
  };
  std::vector<uint8_t> stretched(int64_t{to.width} * to.height);
  for (int64_t y = 0; y < to.height; ++y) {
    const auto [top, bottom] = covered(y, from.height, to.height);
    for (int64_t x = 0; x < to.width; ++x) {
      const auto [left, right] = covered(x, from.width, to.width);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t column = left; column < right; ++column)
          stretched[y * to.width + x] |= mask[row * from.width + column];
      }
    }
  }
  return stretched;
}

}  // namespace tandem
