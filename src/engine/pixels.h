// The graph's outputs as pictures.
#pragma once

#include <span>

#include "formats/image/image.h"
#include "graph/graph.h"
#include "models/vae.h"

namespace tandem {

/// Maps [1, height, width, 3] from -1..1 to bytes, as diffusers rounds them. A value that is not finite is an Error:
/// elsewhere it becomes a black image that passes for a success.
Image to_image(const Tensor& tensor, std::span<const std::byte> data);

/// A rough picture of at most 128 pixels on a side, from fp32 latents [1, height, width, channels].
Image to_preview(const Tensor& tensor, std::span<const std::byte> data, const VaeConfig& vae);

}  // namespace tandem
