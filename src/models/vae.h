// The autoencoder, as diffusers' AutoencoderKL.
#pragma once

#include <array>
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
  /// A linear fit of the decoder, for previews: for each of red, green and blue, four factors and a constant. These are
  /// SDXL's as ComfyUI has them, rounded. A config may give its own as "_latent_colours".
  std::array<float, 15> latent_colours = {0.37F,  -0.25F, 0.11F, -0.32F, 0,      0.42F,  0, 0.11F,
                                          -0.25F, 0,      0.43F, 0.11F,  -0.04F, -0.22F, 0};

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
