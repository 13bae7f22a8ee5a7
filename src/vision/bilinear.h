// Bilinear sampling with OpenCV's arithmetic, which the face models were trained behind. Nothing is smoothed first.
#pragma once

#include <complex>

#include "formats/image/image.h"

namespace tandem {

/// Like `cv2.resize`.
Image resize_bilinear(const Image& image, int width, int height);

/// A rotation, a scale and a translation of the plane, whose points are x + iy.
struct Similarity {
  std::complex<double> factor;
  std::complex<double> shift;
};

/// A square of the image after `forward` has moved it, black where it has no pixels. Like `cv2.warpAffine`.
Image warp(const Image& image, const Similarity& forward, int side);

}  // namespace tandem
