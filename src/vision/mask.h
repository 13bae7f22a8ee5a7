// Which pixels an inpainting mask selects.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/image_file.h"

namespace tandem {

/// A byte for each pixel of `width` x `height`: 1 to repaint, 0 to keep. As in diffusers, the mask is resized (here by
/// `cover`), turned grey and cut at one half, and white repaints.
///
/// A mask with both transparent and opaque pixels is read by its alpha instead:
/// - If what is opaque is all white, and is the lesser part, it is brush strokes on a clear layer, and they repaint.
/// - Otherwise it is a picture with holes, as OpenAI's clients and ComfyUI save one, and the holes repaint.
std::vector<uint8_t> to_mask(const DecodedImage& mask, int width, int height);

}  // namespace tandem
