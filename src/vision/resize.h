// Resizing with Pillow 13's arithmetic, bit for bit, because diffusers and transformers prepare images with it.
// Pillow 12 always resizes across before down, so it rounds differently where an image loses mostly height.
#pragma once

#include "formats/image/image.h"

namespace tandem {

enum class Filter { Lanczos, Bicubic };

/// Stretches the image to that size, like `Image.resize`.
Image resize(const Image& image, int width, int height, Filter filter = Filter::Lanczos);

/// Part of an image, in pixels from its top left corner.
struct Box {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;
};

/// The largest centred part of a `from_width` x `from_height` image that has the proportions of `width` x `height`.
Box cover_box(int from_width, int from_height, int width, int height);

/// Fills that size with the `cover_box`, like `ImageOps.fit` with Lanczos. Where the proportions agree it is `resize`.
Image cover(const Image& image, int width, int height);

/// Stretches a part of the image to that size, with Lanczos.
Image resize(const Image& image, const Box& box, int width, int height);

/// The square that CLIPImageProcessor normalises: the shorter side is resized to `side`, and the middle is kept.
Image clip_crop(const Image& image, int side);

}  // namespace tandem
