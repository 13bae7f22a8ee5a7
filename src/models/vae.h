// The autoencoder, as diffusers' AutoencoderKL.
#pragma once

#include <vector>

#include "base/config.h"
#include "graph/builder.h"
#include "models/blocks.h"

namespace tandem {

struct VaeConfig {
  std::vector<int64_t> channels;  ///< From the finest level to the coarsest.
  int64_t resnets = 0;
  int64_t latent_channels = 0;
  GroupNormConfig norm;
  bool attends = true;
  bool quant_conv = true;
  bool post_quant_conv = true;
  /// For each channel: the decoder takes the denoised latents times `latent_scale`, plus `latent_shift`.
  std::vector<float> latent_scale;
  std::vector<float> latent_shift;

  /// Pixels along each side of a latent.
  int64_t scale() const { return int64_t{1} << (channels.size() - 1); }

  static VaeConfig read(Config config);
};

/// [batch, height, width, 3], about -1 to 1. The last layer runs in `last`: its input is normalised, so it cannot
/// overflow, and bf16 would have no more bits than the picture itself.
Value vae_decode(const Scope& s, const VaeConfig& config, const Value& latents, Precision last);

/// A draw from the distribution of latents that an image of -1 to 1 has, in fp32, before `latent_scale` and
/// `latent_shift` are undone. `noise` is fp32, in the latents' shape.
Value vae_encode(const Scope& s, const VaeConfig& config, const Value& image, const Value& noise, Precision last);

}  // namespace tandem
