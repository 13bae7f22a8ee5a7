// Which pixels an inpainting mask selects.
#pragma once

#include <cstdint>
#include <vector>

#include "formats/image_file.h"

namespace tandem {

/// A byte for each pixel of `width` x `height`: 1 to repaint, 0 to keep. As in diffusers, the mask is resized (here by
/// `cover`), turned grey and cut at one half, and white repaints.
///
/// A mask whose alpha varies may be read by that instead:
/// - If all that shows is white, it is brush strokes on a clear layer. They repaint, however faint the brush.
/// - Otherwise, if some pixel is more than half transparent, it is a picture with holes, as OpenAI's clients and
///   ComfyUI save one. The holes repaint.
///
/// A plain white sheet with holes cannot be told from strokes.
std::vector<uint8_t> to_mask(const DecodedImage& mask, int width, int height);

}  // namespace tandem
