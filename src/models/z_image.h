// Z-Image's transformer, as diffusers' ZImageTransformer2DModel. The image and the caption are refined apart, and then
// go through the layers as one sequence.
#pragma once

#include <optional>

#include "base/config.h"
#include "models/transformer.h"

namespace tandem {

/// The image and the caption are each padded to a multiple of this many tokens, with learned ones that are attended to.
constexpr int64_t kZImageTokenMultiple = 32;

struct ZImageConfig {
  int64_t width = 0, heads = 0;
  int64_t layers = 0, refiner_layers = 0;
  int64_t latent_channels = 0, caption_width = 0;
  float epsilon = 0;
  RopeConfig rope;

  static ZImageConfig read(Config config);
};

struct ZImageInputs {
  /// fp32 [1, height, width, channels]
  Value latents;
  /// [1, padded tokens, caption_width], and [1, padded tokens, 1] with 1 for the prompt's and 0 for the padding.
  Value caption, is_prompt;
  /// 1000 times sigma.
  Timesteps time;
};

/// The velocity, in fp32 and the latents' shape. That is the negative of what the network gives.
Value z_image(const Scope& s, const ZImageConfig& config, const ZImageInputs& inputs);

}  // namespace tandem
