#include "pipeline/decoded_inputs.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "request/values.h"
#include "vision/mask.h"
#include "vision/rect.h"
#include "vision/resize.h"

namespace tandem {
namespace {

constexpr int kColours = 3;
constexpr std::array kClipMean = {0.48145466F, 0.4578275F, 0.40821073F};
constexpr std::array kClipDeviation = {0.26862954F, 0.26130258F, 0.27577711F};

}  // namespace

Size size_for(const DecodedInputs& decoded, Size usual, int side_multiple) {
  const auto fitted = [&](double width, double height, bool may_grow) {
    const double factor = std::sqrt(static_cast<double>(usual.width) * usual.height / (width * height));
    const double kept = may_grow ? factor : std::min(factor, 1.0);
    return nearest_size(width * kept, height * kept, side_multiple);
  };
  for (const SharedImage& given :
       {decoded.image, decoded.controls.empty() ? nullptr : decoded.controls.front(), decoded.keypoints,
        decoded.references.empty() ? nullptr : decoded.references.front()}) {
    if (given) return fitted(given->image.width, given->image.height, /*may_grow=*/false);
  }
  return decoded.pose ? fitted(decoded.pose->width, decoded.pose->height, /*may_grow=*/true) : usual;
}

std::vector<float> to_floats(const Image& image, float black) {
  std::vector<float> values(image.rgb.size());
  std::ranges::transform(image.rgb, values.begin(),
                         [&](uint8_t byte) { return static_cast<float>(byte) / 255 * (1 - black) + black; });
  return values;
}

std::vector<float> to_patches(const Image& image, int image_side, int patch_side) {
  const std::vector<float> square = to_floats(clip_crop(image, image_side), 0);
  std::vector<float> patches;
  patches.reserve(square.size());
  for (int top = 0; top < image_side; top += patch_side) {
    for (int left = 0; left < image_side; left += patch_side) {
      for (int y = top; y < top + patch_side; ++y) {
        for (int i = 0; i < patch_side * kColours; ++i) {
          const float value = square[(y * image_side + left) * kColours + i];
          patches.push_back((value - kClipMean[i % kColours]) / kClipDeviation[i % kColours]);
        }
      }
    }
  }
  return patches;
}

MaskMode check_mask(const Request& request, const DecodedInputs& decoded) {
  const DecodedImage& mask = *decoded.mask;
  const Image& photo = decoded.image->image;
  const std::string& name = request.mask->name;
  const Size mask_size{mask.image.width, mask.image.height};
  const Size photo_size{photo.width, photo.height};
  if (!request.no_overlay && !has_proportions_of(mask_size, photo_size) && !has_proportions_of(photo_size, mask_size)) {
    throw InputError("{} is {} and the image is {}; give a mask of the image's proportions", name, to_string(mask_size),
                     to_string(photo_size));
  }
  const std::optional<MaskMode> mode = request.mask_mode ? request.mask_mode : detect_mask_mode(mask, photo);
  if (!mode) {
    throw InputError(
        "{}: it is not white on black, strokes on a clear layer or the image with holes; say what to repaint with "
        "mask-mode: opaque, transparent or white",
        name);
  }
  if (!request.no_overlay && is_blank(mask, *mode)) {
    throw InputError("{}: no part of it is {}, so there is nothing to repaint", name, name_of(*mode));
  }
  return *mode;
}

void add_outpainting(DecodedInputs& decoded, const Margins& margins) {
  const Image& photo = decoded.image->image;
  const Size size{margins.left + photo.width + margins.right, margins.top + photo.height + margins.bottom};
  if (int64_t{size.width} * size.height > kMaxImagePixels) {
    throw InputError("outpaint: {} is past the limit of 8192x8192 pixels; add less", to_string(size));
  }
  Image mask = filled(size, 255);
  paste(mask, filled(size_of(photo), 0), margins.left, margins.top);
  decoded.mask = std::make_shared<const DecodedImage>(std::move(mask));
  decoded.image =
      std::make_shared<const DecodedImage>(crop(photo, {-margins.left, -margins.top, size.width, size.height}));
}

Size covering_size(Size from, Size to) {
  if (has_proportions_of(to, from)) return to;
  return {std::max(to.width, to.height * from.width / from.height),
          std::max(to.height, to.width * from.height / from.width)};
}

Corners bilinear_corners(Size from, Size to, Size kept) {
  // The neighbour before (side 0) or after (side 1) a position, and its weight.
  const auto neighbour = [](int position, int from_side, int to_side, int side) {
    const double place = std::max(0.0, (position + 0.5) * from_side / to_side - 0.5);
    const double beyond = place - std::floor(place);
    return std::pair(std::min(static_cast<int>(place) + side, from_side - 1), side == 0 ? 1 - beyond : beyond);
  };
  Corners corners;
  for (int corner = 0; corner < 4; ++corner) {
    for (int y = 0; y < kept.height; ++y) {
      const auto [row, row_weight] = neighbour(y + (to.height - kept.height) / 2, from.height, to.height, corner / 2);
      for (int x = 0; x < kept.width; ++x) {
        const auto [column, column_weight] =
            neighbour(x + (to.width - kept.width) / 2, from.width, to.width, corner % 2);
        corners.indices.push_back(row * from.width + column);
        corners.weights.push_back(static_cast<float>(row_weight * column_weight));
      }
    }
  }
  return corners;
}

}  // namespace tandem
