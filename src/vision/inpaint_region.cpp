#include "vision/inpaint_region.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "vision/mask.h"
#include "vision/resize.h"

namespace tandem {
namespace {

using Bytes = std::vector<uint8_t>;

constexpr int kColours = 3;

size_t at(const Image& image, int x, int y) { return (static_cast<size_t>(y) * image.width + x) * kColours; }

/// Averages along rows of `width` values, and turns them into columns.
Bytes blur_and_transpose(const Bytes& values, int64_t width, int radius) {
  const int64_t height = std::ssize(values) / width;
  Bytes turned(values.size());
  for (int64_t y = 0; y < height; ++y) {
    const auto value = [&](int64_t x) { return values[y * width + std::clamp<int64_t>(x, 0, width - 1)]; };
    int sum = 0;
    for (int x = -radius; x <= radius; ++x) sum += value(x);
    for (int64_t x = 0; x < width; sum += value(x + radius + 1) - value(x - radius), ++x) {
      turned[x * height + y] = (sum + radius) / (2 * radius + 1);
    }
  }
  return turned;
}

/// Three boxes are close to a Gaussian. Together they spread a value by `reach`.
Bytes blur(Bytes values, const Rect& region, int reach) {
  constexpr int kBoxes = 3;
  for (int box = 0; box < kBoxes && reach > 0; ++box) {
    const int radius = (reach + box) / kBoxes;
    values = blur_and_transpose(blur_and_transpose(values, region.width, radius), region.height, radius);
  }
  return values;
}

/// The box around the ones, grown by `margin` as far as the photo allows.
Rect bounds_of(const Bytes& repaint, const Image& photo, int margin) {
  int left = photo.width;
  int top = photo.height;
  int right = 0;
  int bottom = 0;
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) {
      if (repaint[int64_t{y} * photo.width + x] == 0) continue;
      left = std::min(left, x);
      top = std::min(top, y);
      right = std::max(right, x + 1);
      bottom = y + 1;
    }
  }
  if (right == 0) throw Error("the mask leaves nothing to repaint");
  left = std::max(0, left - margin);
  top = std::max(0, top - margin);
  return {left, top, std::min(photo.width, right + margin) - left, std::min(photo.height, bottom + margin) - top};
}

/// The largest centred part of `size` that has the proportions of `content`.
Rect letterbox(Size content, Size size) {
  if (has_proportions_of(size, content)) return {0, 0, size.width, size.height};
  const double scale =
      std::min(static_cast<double>(size.width) / content.width, static_cast<double>(size.height) / content.height);
  const auto scaled = [&](int side) { return std::max(1, static_cast<int>(std::lround(side * scale))); };
  const int width = scaled(content.width);
  const int height = scaled(content.height);
  return {(size.width - width) / 2, (size.height - height) / 2, width, height};
}

/// Each hole takes its colour from the same picture at half the size, whose own holes are filled in the same way.
void fill_holes(Image& image, const Image& holes) {
  if (image.width == 1 && image.height == 1) return;
  Image small = crop(image, {0, 0, (image.width + 1) / 2, (image.height + 1) / 2});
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

Image fit(const Image& image, Size size, Fit how) {
  if (how == Fit::Stretch) return resize(image, size.width, size.height);
  if (how == Fit::Crop) return cover(image, size.width, size.height);
  const Rect inner = letterbox({image.width, image.height}, size);
  return crop(resize(image, inner.width, inner.height), {-inner.left, -inner.top, size.width, size.height});
}

InpaintRegion::InpaintRegion(std::shared_ptr<const Image> photo, const Bytes& repaint, const InpaintOptions& options)
    : options_(options), photo_(std::move(photo)) {
  const int reach = (5 * options.blur + 1) / 2;  // Of A1111's Gaussian kernel.
  changed_ = bounds_of(repaint, *photo_, reach);
  shares_ = crop(repaint, {photo_->width, photo_->height}, 1, changed_);
  for (uint8_t& share : shares_) share *= 255;
  // Doubled, the blurred mask is whole along a straight edge, and falls off outside it.
  const Bytes blurred = blur(shares_, changed_, reach);
  for (size_t i = 0; i < shares_.size(); ++i) shares_[i] = std::clamp<int>(2 * blurred[i], shares_[i], 255);

  shown_ = options.padding ? around_the_mask(*options.padding) : Rect{0, 0, photo_->width, photo_->height};
  placed_ = letterbox({shown_.width, shown_.height}, options.size);
  mask_ = scaled_mask(repaint);
}

// It grows to the model's proportions, as far as the photo allows.
Rect InpaintRegion::around_the_mask(int padding) const {
  const Size size = options_.size;
  const double scale = std::max(static_cast<double>(changed_.width + 2 * padding) / size.width,
                                static_cast<double>(changed_.height + 2 * padding) / size.height);
  const int width = std::clamp(static_cast<int>(std::lround(size.width * scale)), changed_.width, photo_->width);
  const int height = std::clamp(static_cast<int>(std::lround(size.height * scale)), changed_.height, photo_->height);
  return {std::clamp(changed_.left - (width - changed_.width) / 2, 0, photo_->width - width),
          std::clamp(changed_.top - (height - changed_.height) / 2, 0, photo_->height - height), width, height};
}

Bytes InpaintRegion::scaled_mask(const Bytes& repaint) const {
  const Bytes shown = crop(repaint, {photo_->width, photo_->height}, 1, shown_);
  const Size placed{placed_.width, placed_.height};
  return crop(stretch_mask(shown, {shown_.width, shown_.height}, placed), placed, 1,
              {-placed_.left, -placed_.top, options_.size.width, options_.size.height});
}

Image InpaintRegion::cut(const Image& image) const {
  return crop(crop_overlay(image, size_of(*photo_), shown_, {placed_.width, placed_.height}),
              {-placed_.left, -placed_.top, options_.size.width, options_.size.height});
}

Image InpaintRegion::image() const {
  Image part = cut(*photo_);
  if (!options_.erase) return part;
  fill_holes(part, from_mask(mask_, options_.size));
  return part;
}

Image InpaintRegion::composite(const Image& drawn) const {
  const auto across = [&](double x) { return placed_.left + (x - shown_.left) * placed_.width / shown_.width; };
  const auto down = [&](double y) { return placed_.top + (y - shown_.top) * placed_.height / shown_.height; };
  const Box box{across(changed_.left), down(changed_.top), across(changed_.left + changed_.width),
                down(changed_.top + changed_.height)};
  const Image part = resize(drawn, box, changed_.width, changed_.height);
  Image result = *photo_;
  for (int y = 0; y < part.height; ++y) {
    uint8_t* row = &result.rgb[at(result, changed_.left, changed_.top + y)];
    for (int i = 0; i < part.width * kColours; ++i) {
      const size_t place = at(part, 0, y) + i;
      const int share = shares_[place / kColours];
      row[i] = (part.rgb[place] * share + row[i] * (255 - share) + 127) / 255;
    }
  }
  return result;
}

}  // namespace tandem
