// A copy of the UNet's encoder that also sees a control image: diffusers' ControlNetModel, and its ControlNetUnionModel
// with one condition.
#pragma once

#include <optional>
#include <vector>

#include "models/unet.h"

namespace tandem {

struct ControlNetConfig {
  UNetConfig body;
  /// The channels of the layers that downsample the control image to the latents' size. Each after the first halves it.
  std::vector<int64_t> hint_channels;
  /// Whether it takes its colours as blue, green, red.
  bool bgr = false;
  /// The kinds of picture that a Union tells apart, and the layers in which it does. Other ControlNets have none.
  int64_t types = 0;
  int64_t type_layers = 0;

  /// The first Unions have an ordinary config, so `stored_types` says how many kinds the tensors are for.
  static ControlNetConfig read(Config config, int64_t stored_types);
};

/// The embedded control image, which is the same in every step and for both CFG branches.
struct ControlEmbedding {
  Value features;
  /// A Union's addition to the time embedding.
  std::optional<Value> time;
};

/// `picture` is [1, height, width, 3], from 0 to 1.
ControlEmbedding controlnet_hint(const Scope& s, const ControlNetConfig& config, const Value& picture);

/// For a Union. `type` is the int32 [1, 1] index of the picture's kind, and `flags` the same as fp32 [types] of 0 or 1.
ControlEmbedding union_hint(const Scope& s, const ControlNetConfig& config, const Value& picture, const Value& type,
                            const Value& flags);

/// The residuals for the UNet, times the fp32 scalar `scale`, plus those of the ControlNets `before` it.
Features controlnet(const Scope& s, const ControlNetConfig& config, const UNetInputs& inputs,
                    const ControlEmbedding& hint, const Value& scale, const std::optional<Features>& before);

}  // namespace tandem
