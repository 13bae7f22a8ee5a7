// Text on a picture, in the font DejaVu Sans.
#pragma once

#include <string_view>

#include "vision/rect.h"

namespace tandem {

/// Writes UTF-8 in black, in the middle of a box inside the image. It is wrapped, and what does not fit ends in "…".
void draw_label(Image& image, const Rect& box, std::string_view text, int font_pixels);

}  // namespace tandem
