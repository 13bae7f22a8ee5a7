// What a request's attachments and embeddings hold, and those pictures as the numbers that networks take. It reads no
// file.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formats/image/image_file.h"
#include "request/request.h"
#include "text/prompt_tokens.h"
#include "vision/face.h"

namespace tandem {

using SharedImage = std::shared_ptr<const DecodedImage>;

struct DecodedInputs {
  /// Null where the request has none.
  SharedImage image, mask, keypoints;
  /// One for each of the request's.
  std::vector<SharedImage> controls, image_prompts, references;
  /// `pose` is the face's own where the request names no other.
  std::shared_ptr<const Face> face, pose;
  Embeddings embeddings;
};

/// For a request with no size: the shape of its foremost picture at about the area of `usual`. An image to edit or to
/// follow that is smaller keeps its own size.
Size size_for(const DecodedInputs& decoded, Size usual, int side_multiple);

/// Each byte from `black` to 1.
std::vector<float> to_floats(const Image& image, float black);

/// Normalised as CLIP wants it, and cut into patches of [side, side, colours].
std::vector<float> to_patches(const Image& image, int image_side, int patch_side);

/// Reads the request's mask, and returns how it is meant. It is an InputError if that is in doubt, and unless the
/// request has `no_overlay`, if the mask has other proportions than the photo or leaves nothing to repaint.
MaskMode check_mask(const Request& request, const DecodedInputs& decoded);

/// Gives the image these margins, and makes a mask of them. It is an InputError if that passes the limit on a picture.
void add_outpainting(DecodedInputs& decoded, const Margins& margins);

/// The smallest size of the proportions of `from` that covers `to`, or `to` itself where only rounding parts them.
Size covering_size(Size from, Size to);

/// PyTorch's bilinear interpolation without aligned corners, as [4, pixels of `kept`]: `from` is enlarged to `to`,
/// and the middle of that is kept.
struct Corners {
  std::vector<int32_t> indices;
  std::vector<float> weights;
};
Corners bilinear_corners(Size from, Size to, Size kept);

}  // namespace tandem
