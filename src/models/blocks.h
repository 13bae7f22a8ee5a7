// The layers that the UNet and the VAE have in common.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace tandem {

struct GroupNormConfig {
  int64_t groups = 32;
  float epsilon = 0;
};

/// ResnetBlock2D. `time` is the time embedding after its activation, [batch, width].
Value resnet(const Scope& s, const Value& x, int64_t channels, const GroupNormConfig& norm,
             const std::optional<Value>& time = std::nullopt);

/// Attention from the tokens `x` to those of `context`, with its four projections.
Value attend(const Scope& s, const Value& x, const Value& context, int64_t heads, bool bias);

/// Upsample2D, of a block.
Value upsampler(const Scope& block, const Value& x, int64_t height, int64_t width);

/// [batch, height, width, channels] as [batch, pixels, channels].
Value as_tokens(const Value& image);

}  // namespace tandem
