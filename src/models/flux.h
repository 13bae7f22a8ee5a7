// The transformers of FLUX.1 and FLUX.2, as diffusers' FluxTransformer2DModel and Flux2Transformer2DModel. Text and
// image have weights of their own in the double blocks, and share them in the single ones.
#pragma once

#include <optional>

#include "base/config.h"
#include "models/transformer.h"

namespace tandem {

struct FluxConfig {
  /// FLUX.2 has no biases, gates its feed-forward layers, and shares its modulations among the blocks.
  bool is_flux2 = false;
  int64_t width = 0, heads = 0, mlp_width = 0;
  int64_t double_blocks = 0, single_blocks = 0;
  int64_t token_width = 0, context_width = 0;
  /// Zero for FLUX.2, which takes none.
  int64_t pooled_width = 0;
  bool embeds_guidance = false;
  float epsilon = 1e-6F;
  RopeConfig rope;

  static FluxConfig read(Config config);
};

struct FluxInputs {
  /// fp32 [1, height, width, channels]: the image, and then for FLUX.2 any references.
  std::vector<Value> latents;
  /// [1, tokens, context_width]
  Value context;
  /// 1000 times sigma.
  Timesteps time;
  /// [1, pooled_width], and fp32 [1].
  std::optional<Value> pooled, guidance;
};

/// The velocity, in fp32 and the image's shape.
Value flux(const Scope& s, const FluxConfig& config, const FluxInputs& inputs);

}  // namespace tandem
