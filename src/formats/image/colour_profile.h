// From the colours that an image file declares to sRGB, which models are trained on. The arithmetic is Little CMS's.
#pragma once

#include "formats/image/raster.h"

namespace tandem {

/// The pixels of an sRGB file stay as they are, and so do those of a file whose profile is damaged or does not suit it,
/// as in a browser. CMYK becomes RGB with or without a profile.
Raster to_srgb(Raster raster);

}  // namespace tandem
