// Filled shapes without antialiasing, on the pixels that OpenCV picks. What falls outside the image is left out.
#pragma once

#include <array>
#include <cstdint>

#include "formats/image/image.h"

namespace tandem {

struct Pixel {
  int64_t x = 0;
  int64_t y = 0;

  bool operator==(const Pixel&) const = default;
};

using Colour = std::array<uint8_t, 3>;

/// Like `cv2.circle` with a thickness of -1.
void fill_disc(Image& image, Pixel centre, int radius, Colour colour);

/// Like `cv2.fillConvexPoly` of `cv2.ellipse2Poly` with a corner at every degree. The first radius points `degrees`
/// clockwise from the right.
void fill_ellipse(Image& image, Pixel centre, int first_radius, int second_radius, int degrees, Colour colour);

}  // namespace tandem
