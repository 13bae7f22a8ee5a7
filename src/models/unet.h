// SDXL's denoiser, as diffusers' UNet2DConditionModel.
#pragma once

#include <vector>

#include "base/config.h"
#include "graph/builder.h"
#include "models/blocks.h"

namespace tandem {

struct UNetConfig {
  /// One resolution, from the finest to the coarsest.
  struct Level {
    int64_t channels = 0;
    int64_t resnets = 0;
    int64_t heads = 0;
    int64_t depth = 0;  ///< Transformer blocks in each attention layer.
    bool attends_down = false;
    bool attends_up = false;
  };

  std::vector<Level> levels;
  int64_t sample_size = 0;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  int64_t context_width = 0;
  int64_t size_embedding_width = 0;  ///< Of each of the size conditions.
  int64_t conditions_width = 0;      ///< The pooled text and all the size conditions together.
  GroupNormConfig norm;
  /// Only a small ControlNet has no attention in its middle block, and then no second resnet there either.
  bool attends_in_middle = true;
  bool linear_projection = false;
  bool cosines_first = true;
  float frequency_shift = 0;

  static UNetConfig read(Config config);
  /// Just the keys that a ControlNet has too.
  static UNetConfig read_down_half(Config& config);
};

/// The encoder's outputs: the skip connections and the middle block's result.
struct Features {
  std::vector<Value> skips;
  Value middle;
};

struct UNetInputs {
  Value latents;   ///< [batch, height, width, in_channels]
  Value timestep;  ///< fp32 [1]
  TextContext context;
  Value pooled;  ///< [batch, width]
  /// fp32 [batch, 6]: the original size, the crop's corner and the target size, for which a refiner has one score.
  Value time_ids;
  std::vector<ImageTokens> images;
  /// From ControlNets, to be added to the UNet's own.
  std::optional<Features> residuals;
};

Value unet(const Scope& s, const UNetConfig& config, const UNetInputs& inputs);

// A ControlNet is made of these.

/// TimestepEmbedding.
Value embedding_mlp(const Scope& s, const Value& x, int64_t width);
/// The time embedding, before its activation.
Value time_embedding(const Scope& s, const UNetConfig& config, const UNetInputs& inputs);
/// The down blocks and the middle block, from the output of conv_in. `time` has been activated.
Features unet_down(const Scope& s, const UNetConfig& config, Value x, const Value& time, const UNetInputs& inputs);

}  // namespace tandem
