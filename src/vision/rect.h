// Rectangles of pixels, cut out of a picture and put back.
#pragma once

#include "formats/image/image.h"
#include "request/request.h"

namespace tandem {

struct Rect {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;

  int right() const { return left + width; }
  int bottom() const { return top + height; }
  Rect grown(int margin) const { return {left - margin, top - margin, width + 2 * margin, height + 2 * margin}; }
  /// What lies inside a picture of that size. It may have no pixels.
  Rect within(Size size) const;

  bool operator==(const Rect&) const = default;
};

inline Size size_of(const Image& image) { return {image.width, image.height}; }

Image filled(Size size, uint8_t level);

/// Beyond the image, its edges repeat.
Image crop(const Image& image, const Rect& region);
std::vector<uint8_t> crop(const std::vector<uint8_t>& values, Size size, int channels, const Rect& region);

/// The same region of an image that lies over a whole picture of the size `whole`, as `cover` would lay it, at `size`.
Image crop_overlay(const Image& image, Size whole, const Rect& region, Size size);

/// `part` must fit.
void paste(Image& image, const Image& part, int left, int top);

}  // namespace tandem
