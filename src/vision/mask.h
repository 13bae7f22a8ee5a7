// Which pixels an inpainting mask selects.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/image/image_file.h"
#include "request/request.h"

namespace tandem {

/// How a mask is meant, or nothing where it could be meant in two ways.
/// - Greys without transparency: white repaints.
/// - The photo with holes in it: the holes repaint.
/// - Strokes on a layer that is clear along most of its border: the strokes repaint.
///
/// A flat sheet with holes cannot be told from strokes that cover most of the layer.
std::optional<MaskMode> detect_mask_mode(const DecodedImage& mask, const Image& photo);

/// The mask as a grey picture in which white repaints. Opaque strokes are white however faint the brush.
Image mask_picture(const DecodedImage& mask, MaskMode mode);

/// A byte for each pixel of such a picture: 1 to repaint, 0 to keep. As in diffusers, it is cut at half its luma.
std::vector<uint8_t> to_mask(const Image& picture);

bool is_blank(const DecodedImage& mask, MaskMode mode);

/// White on black.
Image from_mask(const std::vector<uint8_t>& mask, Size size);

/// The same mask at another size, where a pixel has a 1 if any that it covers has, so that no thin stroke is lost.
std::vector<uint8_t> stretch_mask(const std::vector<uint8_t>& mask, Size from, Size to);

}  // namespace tandem
