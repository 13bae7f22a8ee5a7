// Inpainting, around the model: the photo or a part of it goes to the model, and what that draws is laid back over the
// photo through a soft mask, so that the rest keeps its exact pixels. It follows A1111's meaning, not its arithmetic.
#pragma once

#include <memory>
#include <optional>

#include "vision/rect.h"

namespace tandem {

/// How a picture takes other proportions. Padding repeats its edges.
enum class Fit { Stretch, Crop, Pad };

Image fit(const Image& image, Size size, Fit how);

struct InpaintOptions {
  /// The size that the model generates. Its input is padded to these proportions, and never stretched or cropped.
  Size size;
  /// About the standard deviation of the soft edge, in pixels. The edge lies outside the mask, and ends 2.5 times as
  /// far from it.
  int blur = 0;
  /// With this, the model gets only the box around the mask.
  std::optional<int> padding;
  /// What lies under the mask is replaced by the colours around it.
  bool erase = false;
};

class InpaintRegion {
 public:
  /// `repaint` has a 1 or a 0 for each pixel of the photo, and at least one 1.
  InpaintRegion(std::shared_ptr<const Image> photo, const std::vector<uint8_t>& repaint, const InpaintOptions& options);

  /// What the model is given. The mask has a 1 for each of its pixels that covers any that is to be repainted.
  Image image() const;
  const std::vector<uint8_t>& mask() const { return mask_; }
  /// The same part of any image that lies over the whole photo.
  Image cut(const Image& image) const;

  /// The photo, with what the model drew in place of what the mask covers.
  Image composite(const Image& drawn) const;

 private:
  Rect around_the_mask(int padding) const;
  std::vector<uint8_t> scaled_mask(const std::vector<uint8_t>& repaint) const;

  InpaintOptions options_;
  std::shared_ptr<const Image> photo_;
  /// The part of the photo that changes, and for each of its pixels how much, up to 255.
  Rect changed_;
  std::vector<uint8_t> shares_;
  /// The part of the photo that the model is shown, and where that lies in what it draws.
  Rect shown_;
  Rect placed_;
  std::vector<uint8_t> mask_;
};

}  // namespace tandem
