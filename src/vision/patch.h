// A1111's way of inpainting, around the model: a part of the picture goes to it, and what it draws is laid back over
// the picture through a soft mask, so that the rest keeps its exact pixels. It follows A1111's meaning, not its
// arithmetic.
#pragma once

#include "formats/image.h"

namespace tandem {

/// How a picture takes other proportions. Padding repeats its edges.
enum class Fit { Stretch, Crop, Pad };

Image fit(const Image& image, int width, int height, Fit how);

struct PatchOptions {
  /// Of what the model draws.
  int width = 0;
  int height = 0;
  Fit fit = Fit::Stretch;
  bool invert = false;
  /// The standard deviation of the mask's edge, in pixels.
  int blur = 0;
  /// The model gets only the box around the mask, enlarged, and the result has the picture's own size.
  bool only_masked = false;
  int padding = 0;
  /// What lies under the mask is replaced by the colours around it.
  bool erase = false;
};

class Patch {
 public:
  /// `repaint` has a 1 or a 0 for each pixel. Throws an InputError if that leaves nothing to repaint.
  Patch(const Image& picture, const std::vector<uint8_t>& repaint, const PatchOptions& options);

  /// What the model is given.
  Image image() const;
  Image mask() const { return cut(softness_); }
  /// The same part of any image that lies over the whole picture.
  Image cut(const Image& image) const;

  Image lay_back(const Image& drawn) const;

 private:
  struct Region {
    int left = 0;
    int top = 0;
    int width = 0;
    int height = 0;
  };

  Region around_the_mask() const;

  PatchOptions options_;
  Image picture_;
  /// Grey: how much of each pixel is replaced.
  Image softness_;
  Region region_;
};

}  // namespace tandem
