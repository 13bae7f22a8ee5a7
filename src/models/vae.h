// The autoencoder, as diffusers' AutoencoderKL and AutoencoderKLFlux2.
#pragma once

#include <optional>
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
  /// Set for FLUX.2's, whose pipelines work on squares of 2 x 2 latents. Those are normalised by its tensors
  /// "bn.running_mean" and "bn.running_var" with this epsilon, and an image's are the distribution's mean.
  std::optional<float> patch_epsilon;
  /// A linear fit of the decoder, for previews: for each of red, green and blue, a factor for each of the first
  /// channels and then a constant. A config may give its own as "_latent_colours".
  std::vector<float> latent_colours;

  /// Pixels along each side of a latent.
  int64_t scale() const { return int64_t{1} << (channels.size() - 1); }

  static VaeConfig read(Config config);
};

/// [batch, height, width, 3], about -1 to 1. The last layer runs in `last`: its input is normalised, so it cannot
/// overflow, and bf16 would have no more bits than the picture itself.
Value vae_decode(const Scope& s, const VaeConfig& config, const Value& latents, Precision last);

/// The means and then the log variances of the latents that an image of -1 to 1 has, in fp32.
Value vae_moments(const Scope& s, const VaeConfig& config, const Value& image, Precision last);

/// A draw from the distribution of latents that an image of -1 to 1 has, in fp32, before `latent_scale` and
/// `latent_shift` are undone. `noise` is fp32, in the latents' shape.
Value vae_encode(const Scope& s, const VaeConfig& config, const Value& image, const Value& noise, Precision last);

}  // namespace tandem
