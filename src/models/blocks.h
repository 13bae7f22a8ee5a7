// The layers that the UNet and the VAE have in common.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace tandem {

struct GroupNormConfig {
  int64_t groups = 32;
  float epsilon = 0;
};

/// ResnetBlock2D. `time` is the time embedding after its activation, [batch, width]. An `x` that keeps its channels
/// may be in a wider type than the layers, and the sum is then too.
Value resnet(const Scope& s, const Value& x, int64_t channels, const GroupNormConfig& norm,
             const std::optional<Value>& time = std::nullopt);

/// What an IP-Adapter shows to every cross-attention, [batch, tokens, width].
struct ImageTokens {
  Value tokens;
  /// The tokens times the adapter's scale. V is projected from these, so that no step has to apply the scale.
  Value scaled;
};

/// The text embeddings that the cross-attentions attend to.
struct TextContext {
  /// [batch, tokens, width]. With `lengths` it is [1, tokens, width], with the batch's sequences concatenated.
  Value tokens;
  /// Each sequence's length, only if they differ, as a prompt's and its negative's may. Padding would change the
  /// result.
  std::vector<int64_t> lengths;

  TextContext members(int64_t first, int64_t end) const;
};

/// Attention from the tokens `x` to those of `context`, with its four projections, plus that to each of `images`.
Value attend(const Scope& s, const Value& x, const TextContext& context, int64_t heads, bool bias,
             std::span<const ImageTokens> images = {});

/// Upsample2D, of a block.
Value upsampler(const Scope& block, const Value& x, int64_t height, int64_t width);

/// [batch, height, width, channels] as [batch, pixels, channels].
Value as_tokens(const Value& image);

}  // namespace tandem
