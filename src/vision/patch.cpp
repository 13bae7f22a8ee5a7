#include "vision/patch.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kColours = 3;

size_t at(const Image& image, int x, int y) { return (static_cast<size_t>(y) * image.width + x) * kColours; }

/// Beyond the image, its edges repeat.
Image window(const Image& image, int left, int top, int width, int height) {
  Image part{width, height};
  part.rgb.reserve(at(part, 0, height));
  for (int y = top; y < top + height; ++y) {
    for (int x = left; x < left + width; ++x) {
      const uint8_t* pixel =
          &image.rgb[at(image, std::clamp(x, 0, image.width - 1), std::clamp(y, 0, image.height - 1))];
      part.rgb.insert(part.rgb.end(), pixel, pixel + kColours);
    }
  }
  return part;
}

/// Averages along rows, and turns them into columns.
Image blur_and_transpose(const Image& grey, int radius) {
  Image turned{grey.height, grey.width, std::vector<uint8_t>(grey.rgb.size())};
  for (int y = 0; y < grey.height; ++y) {
    const auto value = [&](int x) { return grey.rgb[at(grey, std::clamp(x, 0, grey.width - 1), y)]; };
    int sum = 0;
    for (int x = -radius; x <= radius; ++x) sum += value(x);
    for (int x = 0; x < grey.width; sum += value(x + radius + 1) - value(x - radius), ++x) {
      std::fill_n(&turned.rgb[at(turned, y, x)], kColours, (sum + radius) / (2 * radius + 1));
    }
  }
  return turned;
}

/// Three boxes of a radius are close to a Gaussian of that deviation.
Image blur(Image grey, int deviation) {
  for (int pass = 0; pass < 6 && deviation > 0; ++pass) grey = blur_and_transpose(grey, deviation);
  return grey;
}

/// Each hole takes its colour from the same picture at half the size, whose own holes are filled in the same way.
void fill_holes(Image& image, const Image& holes) {
  if (image.width == 1 && image.height == 1) return;
  Image small = window(image, 0, 0, (image.width + 1) / 2, (image.height + 1) / 2);
  Image small_holes = small;
  for (size_t i = 0; i < small.rgb.size(); ++i) {
    const int x = static_cast<int>(i / kColours % small.width) * 2;
    const int y = static_cast<int>(i / kColours / small.width) * 2;
    int sum = 0;
    int known = 0;
    for (int corner = 0; corner < 4; ++corner) {
      const size_t from =
          at(image, std::min(x + corner % 2, image.width - 1), std::min(y + corner / 2, image.height - 1)) +
          i % kColours;
      if (holes.rgb[from] > 127) continue;
      sum += image.rgb[from];
      ++known;
    }
    small.rgb[i] = known > 0 ? sum / known : 127;
    small_holes.rgb[i] = known > 0 ? 0 : 255;
  }
  fill_holes(small, small_holes);
  const Image smooth = resize(small, image.width, image.height, Filter::Bicubic);
  for (size_t i = 0; i < image.rgb.size(); ++i) image.rgb[i] = holes.rgb[i] > 127 ? smooth.rgb[i] : image.rgb[i];
}

}  // namespace

Image fit(const Image& image, int width, int height, Fit how) {
  if (how == Fit::Stretch) return resize(image, width, height);
  if (how == Fit::Crop) return cover(image, width, height);
  const double scale = std::min(static_cast<double>(width) / image.width, static_cast<double>(height) / image.height);
  const auto scaled = [&](int side) { return std::max(1, static_cast<int>(std::lround(side * scale))); };
  const Image inner = resize(image, scaled(image.width), scaled(image.height));
  return window(inner, (inner.width - width) / 2, (inner.height - height) / 2, width, height);
}

Patch::Patch(const Image& picture, const std::vector<uint8_t>& repaint, const PatchOptions& options)
    : options_(options), picture_(picture), softness_{picture.width, picture.height} {
  if (std::ranges::count(repaint, options.invert ? 0 : 1) == 0) throw InputError("mask: it leaves nothing to repaint");
  for (const uint8_t flag : repaint)
    softness_.rgb.insert(softness_.rgb.end(), kColours, (flag != 0) != options.invert ? 255 : 0);
  softness_ = blur(std::move(softness_), options.blur);
  if (options.only_masked) {
    region_ = around_the_mask();
    return;
  }
  picture_ = fit(picture_, options.width, options.height, options.fit);
  softness_ = fit(softness_, options.width, options.height, options.fit);
  region_ = {0, 0, options.width, options.height};
}

Patch::Region Patch::around_the_mask() const {
  int left = picture_.width;
  int top = picture_.height;
  int right = 0;
  int bottom = 0;
  for (int y = 0; y < picture_.height; ++y) {
    for (int x = 0; x < picture_.width; ++x) {
      if (softness_.rgb[at(softness_, x, y)] == 0) continue;
      left = std::min(left, x);
      top = std::min(top, y);
      right = std::max(right, x + 1);
      bottom = std::max(bottom, y + 1);
    }
  }
  if (right == 0) throw InputError("mask: a blur of {} leaves nothing of it to repaint", options_.blur);
  // It grows to the model's proportions, as far as the picture allows.
  const double scale = std::max(static_cast<double>(right - left + 2 * options_.padding) / options_.width,
                                static_cast<double>(bottom - top + 2 * options_.padding) / options_.height);
  const int width = std::min(picture_.width, static_cast<int>(std::ceil(options_.width * scale)));
  const int height = std::min(picture_.height, static_cast<int>(std::ceil(options_.height * scale)));
  return {std::clamp((left + right - width) / 2, 0, picture_.width - width),
          std::clamp((top + bottom - height) / 2, 0, picture_.height - height), width, height};
}

Image Patch::cut(const Image& image) const {
  const Image whole = fit(image, picture_.width, picture_.height, options_.only_masked ? Fit::Stretch : options_.fit);
  return resize(window(whole, region_.left, region_.top, region_.width, region_.height), options_.width,
                options_.height);
}

Image Patch::image() const {
  Image part = cut(picture_);
  if (options_.erase) fill_holes(part, mask());
  return part;
}

Image Patch::lay_back(const Image& drawn) const {
  const Image part = resize(drawn, region_.width, region_.height);
  Image result = picture_;
  for (int y = 0; y < part.height; ++y) {
    for (int i = 0; i < part.width * kColours; ++i) {
      const size_t place = at(result, region_.left, region_.top + y) + i;
      const int share = softness_.rgb[place];
      result.rgb[place] = (part.rgb[at(part, 0, y) + i] * share + result.rgb[place] * (255 - share) + 127) / 255;
    }
  }
  return result;
}

}  // namespace tandem
