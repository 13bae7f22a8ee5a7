// A request's photo, mask and control images, cropped and scaled to what each pass draws.
#pragma once

#include "models/vae.h"
#include "pipeline/decoded_inputs.h"
#include "vision/inpaint_region.h"

namespace tandem {

class InputPictures {
 public:
  /// The request has been resolved. Both must outlive this.
  InputPictures(const Request& request, const DecodedInputs& decoded) : request_(request), decoded_(decoded) {}

  /// What lays the model's picture over the photo. Null where that picture is the result.
  std::shared_ptr<const InpaintRegion> inpaint_region();

  /// The photo from -1 to 1, and if `masked`, with zeros under the mask.
  std::vector<float> pixels(bool masked);
  /// 1 for each latent that is repainted, and then the complement of that.
  std::vector<float> latent_mask(const VaeConfig& vae);
  /// For the request's control of this index, or past those, InstantID's keypoints.
  Image control_picture(size_t index, Size size);

 private:
  Image fitted(const Image& image, Size size);
  std::vector<uint8_t> pixel_mask();
  Image edges(const Image& image, const Control& control, Size size);
  Image keypoints(Size size);

  const Request& request_;
  const DecodedInputs& decoded_;
  std::shared_ptr<const InpaintRegion> region_;
};

}  // namespace tandem
