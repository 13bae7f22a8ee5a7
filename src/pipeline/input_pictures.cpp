#include "pipeline/input_pictures.h"

#include <algorithm>
#include <cmath>

#include "vision/canny.h"
#include "vision/mask.h"
#include "vision/resize.h"

namespace tandem {

std::shared_ptr<const InpaintRegion> InputPictures::inpaint_region() {
  if (region_ || !request_.is_masked() || request_.no_overlay) return region_;
  const std::shared_ptr<const Image> photo(decoded_.image, &decoded_.image->image);
  const Image mask = mask_picture(*decoded_.mask, request_.mask_mode.value());
  const InpaintOptions options{.size = *request_.size,
                               .blur = *request_.mask_blur,
                               .padding = request_.mask_padding,
                               .erase = request_.mask_fill == MaskFill::Surroundings};
  return region_ = std::make_shared<const InpaintRegion>(
             photo, stretch_mask(to_mask(mask), {mask.width, mask.height}, {photo->width, photo->height}), options);
}

/// The part of a picture that a pass of this size draws.
Image InputPictures::fitted(const Image& image, Size size) {
  if (inpaint_region()) return fit(inpaint_region()->cut(image), size, Fit::Stretch);
  const Size first_pass = *request_.size;
  if (has_proportions_of(size, first_pass)) return cover(image, size.width, size.height);
  const Box outer = cover_box(image.width, image.height, first_pass.width, first_pass.height);
  const Box inner = cover_box(first_pass.width, first_pass.height, size.width, size.height);
  const double scale = (outer.right - outer.left) / first_pass.width;
  const double across = scale * inner.left;
  const double down = scale * inner.top;
  return resize(image, {outer.left + across, outer.top + down, outer.right - across, outer.bottom - down}, size.width,
                size.height);
}

std::vector<uint8_t> InputPictures::pixel_mask() {
  if (inpaint_region()) return inpaint_region()->mask();
  return to_mask(fitted(mask_picture(*decoded_.mask, request_.mask_mode.value()), *request_.size));
}

std::vector<float> InputPictures::pixels(bool masked) {
  std::vector<float> values =
      to_floats(inpaint_region() ? inpaint_region()->image() : fitted(decoded_.image->image, *request_.size), -1);
  if (!masked) return values;
  const std::vector<uint8_t> mask = pixel_mask();
  for (size_t i = 0; i < values.size(); ++i) values[i] = mask[i / 3] != 0 ? 0 : values[i];
  return values;
}

// In diffusers a latent follows the top left one of its pixels, and a square of latents the mean of its middle four.
// That would miss a thin stroke. Under an overlay, which keeps the rest anyway, a latent is repainted if any of its
// pixels is.
std::vector<float> InputPictures::latent_mask(const VaeConfig& vae) {
  const int64_t scale = vae.scale();
  const std::vector<uint8_t> mask = pixel_mask();
  const int64_t width = request_.size->width;
  const int64_t columns = width / scale;
  const int64_t count = columns * (request_.size->height / scale);
  std::vector<float> values(2 * count);
  const int64_t stride = inpaint_region() ? 1 : scale;
  for (int64_t y = 0; y < request_.size->height; y += stride) {
    for (int64_t x = 0; x < width; x += stride) {
      if (mask[y * width + x] != 0) values[y / scale * columns + x / scale] = 1;
    }
  }
  for (int64_t i = 0; vae.patch_epsilon && !inpaint_region() && i < count; ++i) {
    const int64_t middle = ((i / columns | 1) * width + (i % columns | 1)) * scale;
    const std::array corners = {mask[middle], mask[middle - 1], mask[middle - width], mask[middle - width - 1]};
    values[i] = 1 - static_cast<float>(std::ranges::count(corners, 0)) / corners.size();
  }
  for (int64_t i = 0; i < count; ++i) values[count + i] = 1 - values[i];
  return values;
}

Image InputPictures::edges(const Image& image, const Control& control, Size size) {
  const auto [low, high] = control.canny.value();
  const Image picture = fitted(image, size);
  if (!control.resolution) return canny(picture, low, high);
  const double factor = std::min(static_cast<double>(*control.resolution) / std::min(size.width, size.height),
                                 static_cast<double>(kMaxSide) / std::max(size.width, size.height));
  const auto scaled = [&](int side) { return std::max(1, static_cast<int>(std::lround(side * factor))); };
  const Image found = canny(resize(picture, scaled(size.width), scaled(size.height)), low, high);
  return from_mask(stretch_mask(to_mask(found), {found.width, found.height}, size), size);
}

Image InputPictures::keypoints(Size size) {
  if (decoded_.keypoints) return fitted(decoded_.keypoints->image, size);
  if (!inpaint_region()) return draw_keypoints(*decoded_.pose, size.width, size.height);
  // They lie over the whole photo, of which the model may see only a part.
  const Image& photo = decoded_.image->image;
  const Size canvas = covering_size({photo.width, photo.height}, size);
  return fitted(draw_keypoints(*decoded_.pose, std::min(canvas.width, kMaxSide), std::min(canvas.height, kMaxSide)),
                size);
}

Image InputPictures::control_picture(size_t index, Size size) {
  if (index >= request_.controls.size()) return keypoints(size);
  const Control& control = request_.controls[index];
  const Image& given = decoded_.controls[index]->image;
  return control.canny ? edges(given, control, size) : fitted(given, size);
}

}  // namespace tandem
