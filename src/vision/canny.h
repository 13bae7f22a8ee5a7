// The edge map that Canny ControlNets were trained on.
#pragma once

#include "formats/image/image.h"

namespace tandem {

/// White edges on black, equal to `cv2.Canny(rgb, low, high)`. The usual thresholds are 100 and 200.
Image canny(const Image& image, int low, int high);

}  // namespace tandem
