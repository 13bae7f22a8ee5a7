#include "vision/rect.h"

#include <algorithm>
#include <cmath>

#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int64_t kColours = 3;

}  // namespace

Rect Rect::within(Size size) const {
  const int x = std::clamp(left, 0, size.width);
  const int y = std::clamp(top, 0, size.height);
  return {x, y, std::clamp(right(), x, size.width) - x, std::clamp(bottom(), y, size.height) - y};
}

Image filled(Size size, uint8_t level) {
  return {size.width, size.height, std::vector(kColours * size.width * size.height, level)};
}

std::vector<uint8_t> crop(const std::vector<uint8_t>& values, Size size, int channels, const Rect& region) {
  std::vector<uint8_t> part(int64_t{region.width} * region.height * channels);
  auto next = part.begin();
  for (int y = region.top; y < region.bottom(); ++y) {
    const int64_t row = int64_t{std::clamp(y, 0, size.height - 1)} * size.width;
    for (int x = region.left, run = 0; x < region.right(); x += run) {
      run = x >= 0 && x < size.width ? std::min(region.right(), size.width) - x : 1;
      next = std::copy_n(&values[(row + std::clamp(x, 0, size.width - 1)) * channels], run * channels, next);
    }
  }
  return part;
}

Image crop(const Image& image, const Rect& region) {
  return {region.width, region.height, crop(image.rgb, size_of(image), kColours, region)};
}

Image crop_overlay(const Image& image, Size whole, const Rect& region, Size size) {
  const Box box = cover_box(image.width, image.height, whole.width, whole.height);
  const auto across = [&](double x) { return std::lerp(box.left, box.right, x / whole.width); };
  const auto down = [&](double y) { return std::lerp(box.top, box.bottom, y / whole.height); };
  return resize(image, {across(region.left), down(region.top), across(region.right()), down(region.bottom())},
                size.width, size.height);
}

void paste(Image& image, const Image& part, int left, int top) {
  for (int64_t y = 0; y < part.height; ++y) {
    std::copy_n(&part.rgb[y * part.width * kColours], part.width * kColours,
                &image.rgb[((top + y) * image.width + left) * kColours]);
  }
}

}  // namespace tandem
